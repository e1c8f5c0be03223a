/* The weights of Keras 3: a .weights.h5 file, its shards, or the same inside the zip of a .keras file.
 *
 * Keras stores a layer's variables by number, in the group "vars" below the path by which Python reaches the
 * layer: attributes, and in a list or dict the layer's class. The name that the user gave is an attribute of
 * that group, or else only in config.json. So "layers/lstm_1/cell/vars/0" becomes
 * "encoder/lstm_cell/kernel". */
#ifndef TP_FORMAT_HDF5_KERAS_KERAS_H
#define TP_FORMAT_HDF5_KERAS_KERAS_H

#include "format/hdf5/datasets.h"

/* keras.c: the shards that a .weights.json lists, each once. */
int tp_keras_list_shards(tp_arena *arena, const tp_json *index, tp_names *names, tp_error *err);

/* keras.c: for an HDF5 file that was just read. Does nothing unless it is Keras's. */
int tp_keras_adopt(const tp_read_request *request, tp_hdf5_index *index, tp_error *err);

/* names.c: gives the model the tensors and names that the request's options ask for. `config` may be NULL. */
int tp_keras_name_tensors(const tp_read_request *request, tp_hdf5_index *index, const tp_json *config,
                          tp_error *err);

/* config.c: the objects of config.json, each {"class_name", "config"}, by the path that they are stored
 * under. */
typedef struct tp_keras_objects {
    TP_VECTOR(const tp_json *) all;
    tp_map index;
} tp_keras_objects;

int tp_keras_find_objects(tp_arena *arena, const tp_json *config, tp_keras_objects *objects, tp_error *err);

/* "Conv2DTranspose" is "conv2d_transpose". NULL when memory runs out. */
const char *tp_keras_snake_case(tp_arena *arena, const char *name);

/* variables.c: what a layer's variables are called, which no file says. */
typedef struct tp_keras_variables {
    const char *kind;      /* the layer's class in snake case; NULL if it is not known */
    const char *name;      /* the layer's, or NULL; without a number at its end, as is `kind` */
    const char *attribute; /* that holds the layer */
    const tp_json *config; /* may be NULL */
    size_t count;
    const tp_tensor *first, *second; /* may be NULL */
} tp_keras_variables;

/* Empty if it is not known. */
tp_string tp_keras_variable_name(const tp_keras_variables *variables, uint64_t number);

#endif
