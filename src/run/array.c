#include "run/array.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/checked.h"
#include "format/onnx/schema.h"
#include "kernel/kernels.h"

const char *tp_array_type_name(tp_type type)
{
    int64_t code = tp_onnx_element_code(type);
    return code ? tp_onnx_element_of(code)->name : tp_type_name(type);
}

int tp_array_new(tp_arena *arena, tp_type type, const tp_shape *shape, tp_array *array, void **data,
                 tp_error *err)
{
    tp_tensor sized;
    TP_TRY(tp_tensor_describe(&sized, "array", type, shape, err));
    *data = tp_arena_alloc(arena, tp_max(sized.bytes, 1), 1);
    *array = (tp_array){type, sized.shape, sized.count, *data};
    return *data ? 0 : tp_fail_memory(err);
}

int tp_array_cast(tp_arena *arena, const tp_array *from, tp_type type, tp_array *to, tp_error *err)
{
    const tp_kernels *kernels = tp_kernels_get();
    tp_array source = *from;
    void *floats, *encoded;
    if (!kernels->decode[source.type] || (type != TP_TYPE_F32 && !kernels->encode[type]))
        return tp_fail(err, TP_ERR_UNSUPPORTED, "%s values cannot be turned into %s",
                       tp_array_type_name(source.type), tp_array_type_name(type));
    TP_TRY(tp_array_new(arena, TP_TYPE_F32, &source.shape, to, &floats, err));
    kernels->decode[source.type](source.data, floats, source.count);
    if (type == TP_TYPE_F32)
        return 0;
    TP_TRY(tp_array_new(arena, type, &source.shape, to, &encoded, err));
    kernels->encode[type](floats, NULL, encoded, source.count);
    return 0;
}

bool tp_port_takes(const tp_port *port, const tp_shape *shape)
{
    if (!port->has_rank)
        return true;
    bool fits = shape->rank == port->rank;
    for (unsigned i = 0; fits && i < port->rank; i++)
        fits = port->dims[i] == TP_DYNAMIC || (uint64_t)port->dims[i] == shape->dims[i];
    return fits;
}

tp_label tp_port_shape_text(const tp_port *port)
{
    tp_label label = {"["};
    for (unsigned i = 0; i < port->rank; i++) {
        char size[24] = "?";
        size_t used = strlen(label.text);
        if (port->dims[i] != TP_DYNAMIC)
            (void)snprintf(size, sizeof size, "%" PRId64, port->dims[i]);
        (void)snprintf(label.text + used, sizeof label.text - used, "%s%s", i ? ", " : "", size);
    }
    size_t used = strlen(label.text);
    (void)snprintf(label.text + used, sizeof label.text - used, "%s]", port->has_rank ? "" : "...");
    return label;
}

tp_shape tp_port_shape(const tp_port *port, uint64_t size)
{
    tp_shape shape = {.rank = port->rank};
    for (unsigned i = 0; i < port->rank; i++)
        shape.dims[i] = port->dims[i] == TP_DYNAMIC ? size : (uint64_t)port->dims[i];
    return shape;
}

const tp_port *tp_ports_find(const tp_ports *ports, const char *name)
{
    for (const tp_port *port = ports->items; port != TP_END(ports); port++)
        if (strcmp(port->name, name) == 0 || (port->alias && strcmp(port->alias, name) == 0))
            return port;
    return NULL;
}
