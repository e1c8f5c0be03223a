/* One row of an option table: a name, and the field that it sets. The parser, --help, the manual page, the
 * completions and tp_run() all read these rows. */
#ifndef TP_API_OPTION_H
#define TP_API_OPTION_H

#include "base/memory.h"
#include "tensorpress/run.h"

/* A member of the struct that a table describes. A size of 0 means none. */
typedef struct tp_option_field {
    size_t offset, size;
} tp_option_field;

/* clang-format off */
#define TP_MEMBER(type, member) {offsetof(type, member), sizeof(__typeof__(((type *)0)->member))}
/* clang-format on */

/* A row is {name, kind, .field = TP_MEMBER(...), value, help}, and whatever else it needs by name. */
typedef struct tp_option {
    const char *name; /* without the dashes */
    tp_option_kind kind;
    tp_option_field field;
    const char *value; /* "FILE" and the like, or the choices as "cpu|gpu"; NULL for a flag */
    const char *help;

    char letter;       /* the short form */
    const char *alias; /* a second name */
    bool is_operand, is_required;
    unsigned words; /* how many a LIST takes from the command line at once, if more than one */

    const char *targets; /* of `quantize`, as "onnx tflite", where it does not go with all */
    bool is_common;      /* is shown in the short help although it has targets */

    uint64_t least, most;  /* of an INTEGER; a CHOICE numbers its words from `least` */
    tp_option_field count; /* a size_t that gets the length of a LIST, which also ends with NULL */
    tp_option_field given; /* a bool that is set with the option, where 0 is a value too */

    /* Reads a value that has a form of its own, in place of the kind's. */
    int (*parse)(tp_arena *arena, const char *text, void *field, tp_error *err);
} tp_option;

bool tp_option_is_named(const tp_option *option, const char *name);

/* A table ends with {0}, and may be NULL. */
bool tp_option_is_in(const tp_option *table, const tp_option *option);

/* `object` is the struct that the option's table describes. It borrows `text`. */
int tp_option_set(tp_arena *arena, const tp_option *option, const char *text, void *object, tp_error *err);

/* Whether the field has left its default, which is zero. */
bool tp_option_is_set(const tp_option *option, const void *object);

bool tp_option_fits_target(const tp_option *option, const char *target);

/* The place of `word` in `choices`, as "cpu|gpu". `what` names the word in the error. */
int tp_choose(const char *what, const char *word, const char *choices, unsigned *index, tp_error *err);

#endif
