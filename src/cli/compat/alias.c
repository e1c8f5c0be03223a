#include "cli/compat/alias.h"

#include <string.h>

#include "base/path.h"

/* cmake/Install.cmake makes a link for each. */
const cli_alias cli_aliases[] = {
    {"annc-opt", {"optimize", "--target", "kunpeng"}},
    {"circle-quantizer", {"quantize"}},
    {"circle-tensordump", {"dump"}},
    {"llama-quantize", {"quantize"}},
    {"record-minmax", {"calibrate"}},
    {0},
};

int cli_expand_alias(tp_arena *arena, char **argv, tp_names *arguments, tp_error *err)
{
    *arguments = (tp_names){0};
    for (const cli_alias *alias = cli_aliases; *argv && alias->name; alias++)
        if (strcmp(tp_path_name(*argv), alias->name) == 0)
            for (const char *const *word = alias->words; *word; word++)
                TP_TRY(TP_PUSH(arena, arguments, err, *word));
    while (*argv && *++argv)
        TP_TRY(TP_PUSH(arena, arguments, err, *argv));
    return TP_PUSH(arena, arguments, err, NULL);
}
