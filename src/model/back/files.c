#include "model/back/files.h"

#include <math.h>

#include "base/text.h"

int tp_hf_add_file(tp_arena *arena, tp_hf_files *files, const char *name, tp_string text, tp_error *err)
{
    return name ? TP_PUSH(arena, files, err, (tp_hf_file){name, text}) : tp_fail_memory(err);
}

static void free_text(void *json)
{
    tp_buffer_free(&((tp_json_writer *)json)->text);
}

int tp_hf_new_json(tp_arena *arena, unsigned indented_levels, tp_json_writer **json, tp_error *err)
{
    *json = TP_NEW(arena, tp_json_writer);
    if (!*json)
        return tp_fail_memory(err);
    (*json)->indented_levels = indented_levels;
    return tp_arena_defer(arena, free_text, *json, err);
}

int tp_hf_add_json(tp_arena *arena, tp_hf_files *files, const char *name, tp_json_writer *json, tp_error *err)
{
    tp_json_end_object(json);
    tp_buffer_add_text(&json->text, "\n");
    TP_TRY(tp_buffer_check(&json->text, err));
    return tp_hf_add_file(arena, files, name, (tp_string){json->text.data, json->text.size}, err);
}

int tp_hf_parse_json(tp_arena *arena, const tp_json_writer *json, const tp_json **parsed, tp_error *err)
{
    TP_TRY(tp_buffer_check(&json->text, err));
    char *text = tp_arena_copy(arena, json->text.data, json->text.size);
    return text ? tp_json_parse(arena, text, json->text.size, parsed, err) : tp_fail_memory(err);
}

void tp_hf_put_real(tp_json_writer *json, double number)
{
    tp_json_put_double(json, number);
    if (isfinite(number) && !strpbrk(tp_double_text(number).text, ".e"))
        tp_buffer_add_text(&json->text, ".0");
}
