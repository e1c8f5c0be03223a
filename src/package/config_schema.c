/* The names, numbers and types of ModelConfig in Triton 2.75. A map is a list of keys with values. */
#include "package/config.h"

static const tp_schema version_policy_latest[] = {
    {1, "num_versions", TP_FIELD_UINT32, TP_SINGLE, NULL},
    {0},
};

static const tp_schema version_policy_specific[] = {
    {1, "versions", TP_FIELD_INT64, TP_REPEATED, NULL},
    {0},
};

static const tp_schema version_policy[] = {
    {1, "latest", TP_FIELD_MESSAGE, TP_ONE_OF, version_policy_latest},
    {2, "all", TP_FIELD_MESSAGE, TP_ONE_OF, NULL},
    {3, "specific", TP_FIELD_MESSAGE, TP_ONE_OF, version_policy_specific},
    {0},
};

static const tp_enum_value data_type[] = {
    {"TYPE_INVALID", 0}, {"TYPE_BOOL", 1},    {"TYPE_UINT8", 2}, {"TYPE_UINT16", 3},
    {"TYPE_UINT32", 4},  {"TYPE_UINT64", 5},  {"TYPE_INT8", 6},  {"TYPE_INT16", 7},
    {"TYPE_INT32", 8},   {"TYPE_INT64", 9},   {"TYPE_FP16", 10}, {"TYPE_FP32", 11},
    {"TYPE_FP64", 12},   {"TYPE_STRING", 13}, {"TYPE_BF16", 14}, {0},
};

static const tp_enum_value input_format[] = {
    {"FORMAT_NONE", 0},
    {"FORMAT_NHWC", 1},
    {"FORMAT_NCHW", 2},
    {0},
};

static const tp_schema tensor_reshape[] = {
    {1, "shape", TP_FIELD_INT64, TP_REPEATED, NULL},
    {0},
};

static const tp_schema input[] = {
    {1, "name", TP_FIELD_STRING, TP_SINGLE, NULL},
    {2, "data_type", TP_FIELD_ENUM, TP_SINGLE, data_type},
    {3, "format", TP_FIELD_ENUM, TP_SINGLE, input_format},
    {4, "dims", TP_FIELD_INT64, TP_REPEATED, NULL},
    {5, "reshape", TP_FIELD_MESSAGE, TP_SINGLE, tensor_reshape},
    {6, "is_shape_tensor", TP_FIELD_BOOL, TP_SINGLE, NULL},
    {7, "allow_ragged_batch", TP_FIELD_BOOL, TP_SINGLE, NULL},
    {8, "optional", TP_FIELD_BOOL, TP_SINGLE, NULL},
    {9, "is_non_linear_format_io", TP_FIELD_BOOL, TP_SINGLE, NULL},
    {0},
};

static const tp_schema output[] = {
    {1, "name", TP_FIELD_STRING, TP_SINGLE, NULL},
    {2, "data_type", TP_FIELD_ENUM, TP_SINGLE, data_type},
    {3, "dims", TP_FIELD_INT64, TP_REPEATED, NULL},
    {5, "reshape", TP_FIELD_MESSAGE, TP_SINGLE, tensor_reshape},
    {4, "label_filename", TP_FIELD_STRING, TP_SINGLE, NULL},
    {6, "is_shape_tensor", TP_FIELD_BOOL, TP_SINGLE, NULL},
    {7, "is_non_linear_format_io", TP_FIELD_BOOL, TP_SINGLE, NULL},
    {0},
};

static const tp_enum_value batch_input_kind[] = {
    {"BATCH_ELEMENT_COUNT", 0},
    {"BATCH_ACCUMULATED_ELEMENT_COUNT", 1},
    {"BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO", 2},
    {"BATCH_MAX_ELEMENT_COUNT_AS_SHAPE", 3},
    {"BATCH_ITEM_SHAPE", 4},
    {"BATCH_ITEM_SHAPE_FLATTEN", 5},
    {0},
};

static const tp_schema batch_input[] = {
    {1, "kind", TP_FIELD_ENUM, TP_SINGLE, batch_input_kind},
    {2, "target_name", TP_FIELD_STRING, TP_REPEATED, NULL},
    {3, "data_type", TP_FIELD_ENUM, TP_SINGLE, data_type},
    {4, "source_input", TP_FIELD_STRING, TP_REPEATED, NULL},
    {0},
};

static const tp_enum_value batch_output_kind[] = {
    {"BATCH_SCATTER_WITH_INPUT_SHAPE", 0},
    {0},
};

static const tp_schema batch_output[] = {
    {1, "target_name", TP_FIELD_STRING, TP_REPEATED, NULL},
    {2, "kind", TP_FIELD_ENUM, TP_SINGLE, batch_output_kind},
    {3, "source_input", TP_FIELD_STRING, TP_REPEATED, NULL},
    {0},
};

static const tp_schema optimization_policy_graph[] = {
    {1, "level", TP_FIELD_INT32, TP_SINGLE, NULL},
    {0},
};

static const tp_enum_value optimization_policy_priority[] = {
    {"PRIORITY_DEFAULT", 0},
    {"PRIORITY_MAX", 1},
    {"PRIORITY_MIN", 2},
    {0},
};

static const tp_schema graph_spec_shape[] = {
    {1, "dim", TP_FIELD_INT64, TP_REPEATED, NULL},
    {0},
};

static const tp_schema graph_spec_input_entry[] = {
    {1, "key", TP_FIELD_STRING, TP_SINGLE, NULL},
    {2, "value", TP_FIELD_MESSAGE, TP_SINGLE, graph_spec_shape},
    {0},
};

static const tp_schema graph_spec_lower_bound[] = {
    {1, "batch_size", TP_FIELD_INT32, TP_SINGLE, NULL},
    {2, "input", TP_FIELD_MESSAGE, TP_REPEATED, graph_spec_input_entry},
    {0},
};

static const tp_schema cuda_graph_spec[] = {
    {1, "batch_size", TP_FIELD_INT32, TP_SINGLE, NULL},
    {2, "input", TP_FIELD_MESSAGE, TP_REPEATED, graph_spec_input_entry},
    {3, "graph_lower_bound", TP_FIELD_MESSAGE, TP_SINGLE, graph_spec_lower_bound},
    {0},
};

static const tp_schema optimization_policy_cuda[] = {
    {1, "graphs", TP_FIELD_BOOL, TP_SINGLE, NULL},
    {2, "busy_wait_events", TP_FIELD_BOOL, TP_SINGLE, NULL},
    {3, "graph_spec", TP_FIELD_MESSAGE, TP_REPEATED, cuda_graph_spec},
    {4, "output_copy_stream", TP_FIELD_BOOL, TP_SINGLE, NULL},
    {0},
};

static const tp_schema text_pair[] = {
    {1, "key", TP_FIELD_STRING, TP_SINGLE, NULL},
    {2, "value", TP_FIELD_STRING, TP_SINGLE, NULL},
    {0},
};

static const tp_schema execution_accelerators_accelerator[] = {
    {1, "name", TP_FIELD_STRING, TP_SINGLE, NULL},
    {2, "parameters", TP_FIELD_MESSAGE, TP_REPEATED, text_pair},
    {0},
};

static const tp_schema optimization_policy_execution_accelerators[] = {
    {1, "gpu_execution_accelerator", TP_FIELD_MESSAGE, TP_REPEATED, execution_accelerators_accelerator},
    {2, "cpu_execution_accelerator", TP_FIELD_MESSAGE, TP_REPEATED, execution_accelerators_accelerator},
    {0},
};

static const tp_schema optimization_policy_pinned_memory_buffer[] = {
    {1, "enable", TP_FIELD_BOOL, TP_SINGLE, NULL},
    {0},
};

static const tp_schema optimization_policy[] = {
    {1, "graph", TP_FIELD_MESSAGE, TP_SINGLE, optimization_policy_graph},
    {2, "priority", TP_FIELD_ENUM, TP_SINGLE, optimization_policy_priority},
    {3, "cuda", TP_FIELD_MESSAGE, TP_SINGLE, optimization_policy_cuda},
    {4, "execution_accelerators", TP_FIELD_MESSAGE, TP_SINGLE, optimization_policy_execution_accelerators},
    {5, "input_pinned_memory", TP_FIELD_MESSAGE, TP_SINGLE, optimization_policy_pinned_memory_buffer},
    {6, "output_pinned_memory", TP_FIELD_MESSAGE, TP_SINGLE, optimization_policy_pinned_memory_buffer},
    {7, "gather_kernel_buffer_threshold", TP_FIELD_UINT32, TP_SINGLE, NULL},
    {8, "eager_batching", TP_FIELD_BOOL, TP_SINGLE, NULL},
    {0},
};

static const tp_enum_value queue_policy_timeout_action[] = {
    {"REJECT", 0},
    {"DELAY", 1},
    {0},
};

static const tp_schema queue_policy[] = {
    {1, "timeout_action", TP_FIELD_ENUM, TP_SINGLE, queue_policy_timeout_action},
    {2, "default_timeout_microseconds", TP_FIELD_UINT64, TP_SINGLE, NULL},
    {3, "allow_timeout_override", TP_FIELD_BOOL, TP_SINGLE, NULL},
    {4, "max_queue_size", TP_FIELD_UINT32, TP_SINGLE, NULL},
    {0},
};

static const tp_schema dynamic_batching_priority_queue_policy_entry[] = {
    {1, "key", TP_FIELD_UINT64, TP_SINGLE, NULL},
    {2, "value", TP_FIELD_MESSAGE, TP_SINGLE, queue_policy},
    {0},
};

static const tp_schema dynamic_batching[] = {
    {1, "preferred_batch_size", TP_FIELD_INT32, TP_REPEATED, NULL},
    {2, "max_queue_delay_microseconds", TP_FIELD_UINT64, TP_SINGLE, NULL},
    {3, "preserve_ordering", TP_FIELD_BOOL, TP_SINGLE, NULL},
    {4, "priority_levels", TP_FIELD_UINT64, TP_SINGLE, NULL},
    {5, "default_priority_level", TP_FIELD_UINT64, TP_SINGLE, NULL},
    {6, "default_queue_policy", TP_FIELD_MESSAGE, TP_SINGLE, queue_policy},
    {7, "priority_queue_policy", TP_FIELD_MESSAGE, TP_REPEATED, dynamic_batching_priority_queue_policy_entry},
    {0},
};

static const tp_schema sequence_batching_strategy_direct[] = {
    {1, "max_queue_delay_microseconds", TP_FIELD_UINT64, TP_SINGLE, NULL},
    {2, "minimum_slot_utilization", TP_FIELD_FLOAT, TP_SINGLE, NULL},
    {0},
};

static const tp_schema sequence_batching_strategy_oldest[] = {
    {1, "max_candidate_sequences", TP_FIELD_INT32, TP_SINGLE, NULL},
    {2, "preferred_batch_size", TP_FIELD_INT32, TP_REPEATED, NULL},
    {3, "max_queue_delay_microseconds", TP_FIELD_UINT64, TP_SINGLE, NULL},
    {4, "preserve_ordering", TP_FIELD_BOOL, TP_SINGLE, NULL},
    {0},
};

static const tp_enum_value control_kind[] = {
    {"CONTROL_SEQUENCE_START", 0},
    {"CONTROL_SEQUENCE_READY", 1},
    {"CONTROL_SEQUENCE_END", 2},
    {"CONTROL_SEQUENCE_CORRID", 3},
    {0},
};

static const tp_schema sequence_batching_control[] = {
    {1, "kind", TP_FIELD_ENUM, TP_SINGLE, control_kind},
    {2, "int32_false_true", TP_FIELD_INT32, TP_REPEATED, NULL},
    {3, "fp32_false_true", TP_FIELD_FLOAT, TP_REPEATED, NULL},
    {5, "bool_false_true", TP_FIELD_BOOL, TP_REPEATED, NULL},
    {4, "data_type", TP_FIELD_ENUM, TP_SINGLE, data_type},
    {0},
};

static const tp_schema sequence_batching_control_input[] = {
    {1, "name", TP_FIELD_STRING, TP_SINGLE, NULL},
    {2, "control", TP_FIELD_MESSAGE, TP_REPEATED, sequence_batching_control},
    {0},
};

static const tp_schema sequence_batching_initial_state[] = {
    {1, "data_type", TP_FIELD_ENUM, TP_SINGLE, data_type}, {2, "dims", TP_FIELD_INT64, TP_REPEATED, NULL},
    {3, "zero_data", TP_FIELD_BOOL, TP_ONE_OF, NULL},      {4, "data_file", TP_FIELD_STRING, TP_ONE_OF, NULL},
    {5, "name", TP_FIELD_STRING, TP_SINGLE, NULL},         {0},
};

static const tp_schema sequence_batching_state[] = {
    {1, "input_name", TP_FIELD_STRING, TP_SINGLE, NULL},
    {2, "output_name", TP_FIELD_STRING, TP_SINGLE, NULL},
    {3, "data_type", TP_FIELD_ENUM, TP_SINGLE, data_type},
    {4, "dims", TP_FIELD_INT64, TP_REPEATED, NULL},
    {5, "initial_state", TP_FIELD_MESSAGE, TP_REPEATED, sequence_batching_initial_state},
    {6, "use_same_buffer_for_input_output", TP_FIELD_BOOL, TP_SINGLE, NULL},
    {7, "use_growable_memory", TP_FIELD_BOOL, TP_SINGLE, NULL},
    {0},
};

static const tp_schema sequence_batching[] = {
    {3, "direct", TP_FIELD_MESSAGE, TP_ONE_OF, sequence_batching_strategy_direct},
    {4, "oldest", TP_FIELD_MESSAGE, TP_ONE_OF, sequence_batching_strategy_oldest},
    {1, "max_sequence_idle_microseconds", TP_FIELD_UINT64, TP_SINGLE, NULL},
    {2, "control_input", TP_FIELD_MESSAGE, TP_REPEATED, sequence_batching_control_input},
    {5, "state", TP_FIELD_MESSAGE, TP_REPEATED, sequence_batching_state},
    {6, "iterative_sequence", TP_FIELD_BOOL, TP_SINGLE, NULL},
    {0},
};

static const tp_schema ensembling_step[] = {
    {1, "model_name", TP_FIELD_STRING, TP_SINGLE, NULL},
    {2, "model_version", TP_FIELD_INT64, TP_SINGLE, NULL},
    {3, "input_map", TP_FIELD_MESSAGE, TP_REPEATED, text_pair},
    {4, "output_map", TP_FIELD_MESSAGE, TP_REPEATED, text_pair},
    {5, "model_namespace", TP_FIELD_STRING, TP_SINGLE, NULL},
    {0},
};

static const tp_schema ensembling[] = {
    {1, "step", TP_FIELD_MESSAGE, TP_REPEATED, ensembling_step},
    {2, "max_inflight_requests", TP_FIELD_UINT32, TP_SINGLE, NULL},
    {0},
};

static const tp_enum_value instance_group_kind[] = {
    {"KIND_AUTO", 0}, {"KIND_GPU", 1}, {"KIND_CPU", 2}, {"KIND_MODEL", 3}, {0},
};

static const tp_schema rate_limiter_resource[] = {
    {1, "name", TP_FIELD_STRING, TP_SINGLE, NULL},
    {2, "global", TP_FIELD_BOOL, TP_SINGLE, NULL},
    {3, "count", TP_FIELD_UINT32, TP_SINGLE, NULL},
    {0},
};

static const tp_schema rate_limiter[] = {
    {1, "resources", TP_FIELD_MESSAGE, TP_REPEATED, rate_limiter_resource},
    {2, "priority", TP_FIELD_UINT32, TP_SINGLE, NULL},
    {0},
};

static const tp_enum_value secondary_device_secondary_device_kind[] = {
    {"KIND_NVDLA", 0},
    {0},
};

static const tp_schema instance_group_secondary_device[] = {
    {1, "kind", TP_FIELD_ENUM, TP_SINGLE, secondary_device_secondary_device_kind},
    {2, "device_id", TP_FIELD_INT64, TP_SINGLE, NULL},
    {0},
};

static const tp_schema instance_group[] = {
    {1, "name", TP_FIELD_STRING, TP_SINGLE, NULL},
    {4, "kind", TP_FIELD_ENUM, TP_SINGLE, instance_group_kind},
    {2, "count", TP_FIELD_INT32, TP_SINGLE, NULL},
    {6, "rate_limiter", TP_FIELD_MESSAGE, TP_SINGLE, rate_limiter},
    {3, "gpus", TP_FIELD_INT32, TP_REPEATED, NULL},
    {8, "secondary_devices", TP_FIELD_MESSAGE, TP_REPEATED, instance_group_secondary_device},
    {5, "profile", TP_FIELD_STRING, TP_REPEATED, NULL},
    {7, "passive", TP_FIELD_BOOL, TP_SINGLE, NULL},
    {9, "host_policy", TP_FIELD_STRING, TP_SINGLE, NULL},
    {0},
};

static const tp_schema parameter[] = {
    {1, "string_value", TP_FIELD_STRING, TP_SINGLE, NULL},
    {0},
};

static const tp_schema config_parameters_entry[] = {
    {1, "key", TP_FIELD_STRING, TP_SINGLE, NULL},
    {2, "value", TP_FIELD_MESSAGE, TP_SINGLE, parameter},
    {0},
};

static const tp_schema warmup_input[] = {
    {1, "data_type", TP_FIELD_ENUM, TP_SINGLE, data_type},
    {2, "dims", TP_FIELD_INT64, TP_REPEATED, NULL},
    {3, "zero_data", TP_FIELD_BOOL, TP_ONE_OF, NULL},
    {4, "random_data", TP_FIELD_BOOL, TP_ONE_OF, NULL},
    {5, "input_data_file", TP_FIELD_STRING, TP_ONE_OF, NULL},
    {0},
};

static const tp_schema warmup_inputs_entry[] = {
    {1, "key", TP_FIELD_STRING, TP_SINGLE, NULL},
    {2, "value", TP_FIELD_MESSAGE, TP_SINGLE, warmup_input},
    {0},
};

static const tp_schema warmup[] = {
    {1, "name", TP_FIELD_STRING, TP_SINGLE, NULL},
    {2, "batch_size", TP_FIELD_UINT32, TP_SINGLE, NULL},
    {3, "inputs", TP_FIELD_MESSAGE, TP_REPEATED, warmup_inputs_entry},
    {4, "count", TP_FIELD_UINT32, TP_SINGLE, NULL},
    {0},
};

static const tp_schema operations[] = {
    {1, "op_library_filename", TP_FIELD_STRING, TP_REPEATED, NULL},
    {0},
};

static const tp_schema transaction_policy[] = {
    {1, "decoupled", TP_FIELD_BOOL, TP_SINGLE, NULL},
    {0},
};

static const tp_schema repository_agents_agent[] = {
    {1, "name", TP_FIELD_STRING, TP_SINGLE, NULL},
    {2, "parameters", TP_FIELD_MESSAGE, TP_REPEATED, text_pair},
    {0},
};

static const tp_schema repository_agents[] = {
    {1, "agents", TP_FIELD_MESSAGE, TP_REPEATED, repository_agents_agent},
    {0},
};

static const tp_schema response_cache[] = {
    {1, "enable", TP_FIELD_BOOL, TP_SINGLE, NULL},
    {0},
};

static const tp_schema metric_control_metric_identifier[] = {
    {1, "family", TP_FIELD_STRING, TP_SINGLE, NULL},
    {0},
};

static const tp_schema metric_control_histogram_options[] = {
    {1, "buckets", TP_FIELD_DOUBLE, TP_REPEATED, NULL},
    {0},
};

static const tp_schema metrics_metric_control[] = {
    {1, "metric_identifier", TP_FIELD_MESSAGE, TP_SINGLE, metric_control_metric_identifier},
    {2, "histogram_options", TP_FIELD_MESSAGE, TP_ONE_OF, metric_control_histogram_options},
    {0},
};

static const tp_schema metrics[] = {
    {1, "metric_control", TP_FIELD_MESSAGE, TP_REPEATED, metrics_metric_control},
    {0},
};

const tp_schema tp_config_schema[] = {
    {1, "name", TP_FIELD_STRING, TP_SINGLE, NULL},
    {2, "platform", TP_FIELD_STRING, TP_SINGLE, NULL},
    {17, "backend", TP_FIELD_STRING, TP_SINGLE, NULL},
    {25, "runtime", TP_FIELD_STRING, TP_SINGLE, NULL},
    {3, "version_policy", TP_FIELD_MESSAGE, TP_SINGLE, version_policy},
    {4, "max_batch_size", TP_FIELD_INT32, TP_SINGLE, NULL},
    {5, "input", TP_FIELD_MESSAGE, TP_REPEATED, input},
    {6, "output", TP_FIELD_MESSAGE, TP_REPEATED, output},
    {20, "batch_input", TP_FIELD_MESSAGE, TP_REPEATED, batch_input},
    {21, "batch_output", TP_FIELD_MESSAGE, TP_REPEATED, batch_output},
    {12, "optimization", TP_FIELD_MESSAGE, TP_SINGLE, optimization_policy},
    {11, "dynamic_batching", TP_FIELD_MESSAGE, TP_ONE_OF, dynamic_batching},
    {13, "sequence_batching", TP_FIELD_MESSAGE, TP_ONE_OF, sequence_batching},
    {15, "ensemble_scheduling", TP_FIELD_MESSAGE, TP_ONE_OF, ensembling},
    {7, "instance_group", TP_FIELD_MESSAGE, TP_REPEATED, instance_group},
    {8, "default_model_filename", TP_FIELD_STRING, TP_SINGLE, NULL},
    {9, "cc_model_filenames", TP_FIELD_MESSAGE, TP_REPEATED, text_pair},
    {10, "metric_tags", TP_FIELD_MESSAGE, TP_REPEATED, text_pair},
    {14, "parameters", TP_FIELD_MESSAGE, TP_REPEATED, config_parameters_entry},
    {16, "model_warmup", TP_FIELD_MESSAGE, TP_REPEATED, warmup},
    {18, "model_operations", TP_FIELD_MESSAGE, TP_SINGLE, operations},
    {19, "model_transaction_policy", TP_FIELD_MESSAGE, TP_SINGLE, transaction_policy},
    {23, "model_repository_agents", TP_FIELD_MESSAGE, TP_SINGLE, repository_agents},
    {24, "response_cache", TP_FIELD_MESSAGE, TP_SINGLE, response_cache},
    {26, "model_metrics", TP_FIELD_MESSAGE, TP_SINGLE, metrics},
    {0},
};
