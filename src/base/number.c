/* The numeric half of text.h. */
#include "base/text.h"

#include <locale.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/checked.h"

static locale_t c_locale;

static void create_c_locale(void)
{
    c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

/* The host program may have chosen a decimal comma. Pass the result to uselocale() to go back. */
static locale_t enter_c_locale(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_c_locale);
    return uselocale(c_locale);
}

bool tp_parse_u64(tp_string text, uint64_t *value)
{
    uint64_t result = 0;
    for (size_t i = 0; i < text.size; i++)
        if (!tp_is_digit(text.data[i]) || !tp_multiply(result, 10, &result) ||
            !tp_add(result, (uint64_t)(text.data[i] - '0'), &result))
            return false;
    *value = result;
    return text.size > 0;
}

bool tp_parse_i64(tp_string text, int64_t *value)
{
    bool negative = text.size && text.data[0] == '-';
    if (negative || (text.size && text.data[0] == '+'))
        text = (tp_string){text.data + 1, text.size - 1};
    uint64_t magnitude;
    if (!tp_parse_u64(text, &magnitude) || magnitude > (uint64_t)INT64_MAX + negative)
        return false;
    *value = (int64_t)(negative ? 0 - magnitude : magnitude);
    return true;
}

/* Up to 15 digits and their power of ten are exact doubles, so one division rounds as strtod() does. */
static bool parse_short_decimal(tp_string text, double *value)
{
    bool negative = text.size && text.data[0] == '-', after_point = false;
    int64_t digits = 0, divisor = 1;
    if (text.size == negative || text.size - negative > 15)
        return false;
    for (size_t i = negative; i < text.size; i++) {
        if (text.data[i] == '.' && i > negative && !after_point) {
            after_point = true;
            continue;
        }
        if (!tp_is_digit(text.data[i]))
            return false;
        digits = 10 * digits + (text.data[i] - '0');
        divisor *= after_point ? 10 : 1;
    }
    *value = (double)digits / (double)(negative ? -divisor : divisor);
    return true;
}

bool tp_parse_double(tp_string text, double *value)
{
    if (parse_short_decimal(text, value))
        return true;
    char copy[1100]; /* the longest exact decimal form of a double */
    if (text.size == 0 || text.size >= sizeof copy)
        return false;
    memcpy(copy, text.data, text.size);
    copy[text.size] = '\0';
    char *end;
    locale_t previous = enter_c_locale();
    *value = strtod(copy, &end);
    uselocale(previous);
    return end == copy + text.size;
}

bool tp_parse_size(const char *text, uint64_t *bytes)
{
    static const char *const units[][3] = {
        {"", "B", "bytes"}, {"K", "KB", "KiB"}, {"M", "MB", "MiB"}, {"G", "GB", "GiB"}, {"T", "TB", "TiB"}};
    size_t digits = strspn(text, "0123456789.");
    const char *unit = text + digits + strspn(text + digits, " ");
    double number;
    if (!tp_parse_double((tp_string){text, digits}, &number))
        return false;
    for (size_t power = 0; power < TP_COUNT_OF(units); power++)
        for (size_t form = 0; form < 3; form++) {
            double size = round(number * pow(form == 2 ? 1024 : 1000, (double)power));
            if (tp_same_name(unit, units[power][form]) && size < 0x1p63) {
                *bytes = (uint64_t)size;
                return true;
            }
        }
    return false;
}

tp_label tp_size_text(uint64_t bytes)
{
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
    static const int decimals[] = {0, 1, 1, 2, 2, 2, 2};
    double size = (double)bytes;
    size_t unit = 0;
    for (; size >= 999.95; unit++)
        size /= 1000;
    tp_label label;
    (void)snprintf(label.text, sizeof label.text, "%.*f %s", decimals[unit], size, units[unit]);
    return label;
}

static tp_label shortest_text(double value, bool is_float)
{
    tp_label label;
    locale_t previous = enter_c_locale();
    for (int digits = is_float ? 6 : 15; digits <= 17; digits++) {
        (void)snprintf(label.text, sizeof label.text, "%.*g", digits, value);
        if (is_float ? strtof(label.text, NULL) == (float)value : strtod(label.text, NULL) == value)
            break;
    }
    uselocale(previous);
    return label;
}

tp_label tp_double_text(double value)
{
    return shortest_text(value, false);
}

tp_label tp_float_text(float value)
{
    return shortest_text(value, true);
}
