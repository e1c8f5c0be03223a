/* The two schemas, as far as copying needs them: which slots are numbers and which are references. */
#include "format/tflite/schema.h"

#include "base/checked.h"

#define ONE(schema)  \
    {                \
        &(schema), 1 \
    }
#define UNION(schemas)                \
    {                                 \
        schemas, TP_COUNT_OF(schemas) \
    }

/* By options type. Those that are left out have no fields, or are carried as foreign. */
/* clang-format off */
static const tp_fb_schema options[] = {
    [1] = {"1441441", NULL}, [2] = {"1444144", NULL}, [3] = {"4ii", NULL}, [4] = {"1", NULL},
    [5] = {"144441", NULL}, [6] = {"411", NULL}, [7] = {"11", NULL}, [8] = {"11111b", NULL},
    [9] = {"4", NULL}, [10] = {"41", NULL}, [11] = {"11", NULL}, [12] = {"1", NULL}, [13] = {"4444", NULL},
    [14] = {"14411", NULL}, [15] = {"4411", NULL}, [16] = {"4", NULL}, [17] = {"i", NULL},
    [18] = {"441", NULL}, [19] = {"4", NULL}, [20] = {"1", NULL}, [21] = {"1", NULL}, [23] = {"44", NULL},
    [27] = {"1", NULL}, [28] = {"11", NULL}, [29] = {"1", NULL}, [30] = {"i", NULL}, [31] = {"111", NULL},
    [32] = {"444441", NULL}, [35] = {"4", NULL}, [37] = {"11", NULL}, [40] = {"1", NULL},
    [49] = {"14411", NULL}, [50] = {"1", NULL}, [55] = {"1", NULL}, [57] = {"1", NULL}, [58] = {"4441", NULL},
    [59] = {"44", NULL}, [61] = {"4", NULL}, [64] = {"44", NULL}, [69] = {"144111", NULL},
    [70] = {"1111", NULL}, [71] = {"144111", NULL}, [74] = {"11", NULL}, [75] = {"4", NULL},
    [77] = {"1", NULL}, [79] = {"4", NULL}, [80] = {"1", NULL}, [87] = {"44", NULL}, [92] = {"44", NULL},
    [93] = {"44", NULL}, [94] = {"4", NULL}, [101] = {"111", NULL}, [102] = {"11", NULL}, [103] = {"4", NULL},
    [106] = {"14441444", NULL}, [107] = {"411", NULL}, [111] = {"ss", NULL}, [114] = {"88", NULL},
    [115] = {"i", NULL}, [116] = {"1", NULL}, [250] = {"4", NULL}, [254] = {"41", NULL},
};

static const tp_fb_schema second_options[] = {
    [1] = {"8", NULL}, [2] = {"l", NULL}, [3] = {"lll", NULL}, [4] = {"llllb88l88l88l88i", NULL},
    [5] = {"s1s4ib", NULL}, [6] = {"l4", NULL}, [7] = {"1lll814", NULL}, [8] = {"44", NULL},
    [9] = {"l", NULL}, [10] = {"lll", NULL}, [11] = {"8", NULL}, [12] = {"lllli", NULL},
    [13] = {"lllll4", NULL}, [14] = {"814", NULL}, [15] = {"44", NULL}, [16] = {"lll8l1", NULL},
    [17] = {"l", NULL}, [19] = {"1", NULL}, [20] = {"4", NULL}, [21] = {"s4b14", NULL}, [23] = {"i", NULL},
};
/* clang-format on */

static const tp_fb_schema sparse_indexes[] = {[1] = {"i", NULL}, [2] = {"h", NULL}, [3] = {"b", NULL}};
static const tp_fb_schema sparse_dimension = {
    "141u1u", (const tp_fb_child[]){UNION(sparse_indexes), UNION(sparse_indexes)}};
static const tp_fb_schema sparsity = {"iiT", (const tp_fb_child[]){ONE(sparse_dimension)}};
static const tp_fb_schema variant = {"i11", NULL};
static const tp_fb_schema operator_code = {"1s44", NULL};
static const tp_fb_schema operation = {"4ii1ub1bi881u4",
                                       (const tp_fb_child[]){UNION(options), UNION(second_options)}};
static const tp_fb_schema buffer = {"p88", NULL};
static const tp_fb_schema named_index = {"s4", NULL};
static const tp_fb_schema signature = {"TTss4", (const tp_fb_child[]){ONE(named_index), ONE(named_index)}};

static const tp_fb_schema tflite_details[] = {[1] = {"b", NULL}, [2] = {"444i", NULL}, [3] = {"444i", NULL}};
static const tp_fb_schema tflite_quantization = {"iiil1u4", (const tp_fb_child[]){UNION(tflite_details)}};
static const tp_fb_schema tflite_tensor = {
    "i14st1ti1T4", (const tp_fb_child[]){ONE(tflite_quantization), ONE(sparsity), ONE(variant)}};
static const tp_fb_schema tflite_subgraph = {"TiiTs4",
                                             (const tp_fb_child[]){ONE(tflite_tensor), ONE(operation)}};
static const tp_fb_schema external_group = {"s", NULL};
static const tp_fb_schema external_buffer = {"4488s", NULL};

const tp_fb_schema tp_tflite_schema = {"4TTsTiTTTT",
                                       (const tp_fb_child[]){ONE(operator_code), ONE(tflite_subgraph),
                                                             ONE(buffer), ONE(named_index), ONE(signature),
                                                             ONE(external_group), ONE(external_buffer)}};

static const tp_fb_schema circle_details[] = {[1] = {"b", NULL}, [2] = {"4", NULL}};
static const tp_fb_schema circle_quantization = {"iiil1u4", (const tp_fb_child[]){UNION(circle_details)}};
static const tp_fb_schema circle_tensor = {
    "i14st1ti1T1", (const tp_fb_child[]){ONE(circle_quantization), ONE(sparsity), ONE(variant)}};
static const tp_fb_schema circle_subgraph = {"TiiTs1",
                                             (const tp_fb_child[]){ONE(circle_tensor), ONE(operation)}};

const tp_fb_schema tp_circle_schema = {"4TTsTiTT",
                                       (const tp_fb_child[]){ONE(operator_code), ONE(circle_subgraph),
                                                             ONE(buffer), ONE(named_index), ONE(signature)}};
