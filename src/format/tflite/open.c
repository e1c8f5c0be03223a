#include "format/tflite/open.h"

int tp_circle_open(tp_arena *arena, const char *location, const tp_context *context, const tp_circle **circle,
                   tp_writer *writer, tp_error *err)
{
    tp_model *model;
    TP_TRY(tp_model_load(arena, location, NULL, context, &model, err));
    *circle = tp_circle_of(model);
    if (!*circle)
        return tp_fail_input(err, "%s: this is %s, not a circle or TFLite model", location,
                             tp_model_format(model));
    TP_TRY(tp_writer_init(writer, arena, context, err));
    return tp_writer_protect(writer, model, err);
}
