/* The command line of ONE's circle-quantizer, which runs one stage at a time. */
#include "api/quantize.h"
#include "cli/compat/one.h"
#include "cli/summary.h"

enum {
    ROUND_WEIGHTS,
    WITH_RANGES,
    WEIGHTS_ONLY,
    STAGE_COUNT
};

typedef struct stage_call {
    tp_quantize_call quantize;
    const char *const *words[STAGE_COUNT]; /* float32, DTYPE and GRANULARITY for a stage that is asked for */
} stage_call;

static int refuse_action(tp_arena *arena, const char *text, void *field, tp_error *err)
{
    (void)arena, (void)text, (void)field;
    return cli_fail_usage(err,
                          "--requantize, --force_quantparam, --copy_quantparam, --fake_quantize and "
                          "--quantize_onnx_fq_model are not supported; they need ONE's circle-quantizer");
}

#define FIELD(member) .field = TP_MEMBER(stage_call, member)
#define OPTION_FIELD(member) FIELD(quantize.options.member)
#define STAGE_WORDS "float32 DTYPE GRANULARITY"

static const tp_option options[] = {
    {"model", TP_OPTION_TEXT, FIELD(quantize.model), "IN", "", .is_operand = true, .is_required = true},
    {"out", TP_OPTION_TEXT, FIELD(quantize.out), "OUT", "", .is_operand = true, .is_required = true},
    {"quantize_dequantize_weights", TP_OPTION_LIST, FIELD(words[ROUND_WEIGHTS]), STAGE_WORDS,
     "stage 1: round the weights to uint8 or int16, but keep them float", .words = 3},
    {"quantize_with_minmax", TP_OPTION_LIST, FIELD(words[WITH_RANGES]), STAGE_WORDS,
     "stage 3: make a uint8 or int16 model of a calibrated one", .words = 3},
    {"quantize_weights", TP_OPTION_LIST, FIELD(words[WEIGHTS_ONLY]), STAGE_WORDS,
     "int4, int8 or int16 weights, and the rest float", .words = 3},
    TP_TFLITE_OPTIONS(OPTION_FIELD, "DTYPE"),
    {"requantize", TP_OPTION_FLAG, .help = "not supported", .parse = refuse_action},
    {"force_quantparam", TP_OPTION_FLAG, .help = "not supported", .parse = refuse_action},
    {"copy_quantparam", TP_OPTION_FLAG, .help = "not supported", .parse = refuse_action},
    {"fake_quantize", TP_OPTION_FLAG, .help = "not supported", .parse = refuse_action},
    {"quantize_onnx_fq_model", TP_OPTION_FLAG, .help = "not supported", .parse = refuse_action},
    {0},
};

static const tp_option *const stage_options = options + 2;

static bool names_action(const cli_line *line)
{
    for (const tp_option *option = options; option->name; option++)
        if ((option->words || option->parse == refuse_action) && cli_is_given(line, option->name))
            return true;
    return false;
}

static int choose_stage(const stage_call *c, unsigned *stage, tp_error *err)
{
    *stage = STAGE_COUNT;
    for (unsigned i = 0; i < STAGE_COUNT; i++) {
        if (c->words[i] && *stage < STAGE_COUNT)
            return cli_fail_usage(err, "--%s and --%s are two stages; run one at a time",
                                  stage_options[*stage].name, stage_options[i].name);
        if (c->words[i])
            *stage = i;
    }
    return 0;
}

static int run(tp_call *call, tp_error *err)
{
    static const tp_edge_stage stages[STAGE_COUNT] = {TP_STAGE_ROUND_WEIGHTS, TP_STAGE_WITH_RANGES,
                                                      TP_STAGE_WEIGHTS_ONLY};
    stage_call *c = (stage_call *)call;
    unsigned stage, granularity;
    TP_TRY(choose_stage(c, &stage, err));
    const char *const *words = c->words[stage];
    if (tp_type_from_name(words[0]) != TP_TYPE_F32)
        return cli_fail_usage(err, "--%s takes float32, a type and a granularity, not '%s' first",
                              stage_options[stage].name, words[0]);
    TP_TRY(tp_choose("granularity", words[2], "layer|channel", &granularity, err));
    c->quantize.options.stage = stages[stage];
    c->quantize.options.type = words[1];
    c->quantize.options.granularity = granularity ? TP_PER_CHANNEL : TP_PER_LAYER;
    return tp_job_quantize.run(call, err);
}

static void release(void *call)
{
    tp_job_quantize.release(call);
}

static const tp_job job = {"quantize",     sizeof(stage_call), options,
                           .writes = true, .run = run,         .release = release};

const cli_command cli_command_circle_quantizer = {
    .name = "quantize",
    .job = &job,
    .summary = "run one stage of ONE's circle-quantizer",
    .usage = "--quantize_dequantize_weights float32 uint8|int16 layer|channel IN OUT\n"
             "--quantize_with_minmax float32 uint8|int16 layer|channel IN OUT\n"
             "--quantize_weights float32 int4|int8|int16 channel IN OUT",
    .operands = "float32 DTYPE GRANULARITY after the stage, and IN and OUT",
    .description =
        "Stage 2 is `tensorpress calibrate`. Give stages 1 and 3 the same type, granularity and config.",
    .examples =
        "tensorpress quantize --quantize_dequantize_weights float32 uint8 channel m.circle m.1.circle\n"
        "tensorpress quantize --quantize_with_minmax float32 uint8 channel m.2.circle m.q.circle",
    .claims = names_action,
    .topic = "one",
    .options = cli_one_idle_options,
    .print = cli_print_summary,
};
