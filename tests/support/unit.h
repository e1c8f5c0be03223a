/* cmocka, with the headers that it needs first. */
#ifndef TP_TESTS_UNIT_H
#define TP_TESTS_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#define OK(call) assert_int_equal(call, 0)

#endif
