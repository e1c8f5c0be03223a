/* The stack machine. Like the reader that it draws on, it keeps its first failure: after one, every step
 * works on a spare node and does nothing, so only the main loop has to check. */
#include "codec/pickle.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/checked.h"
#include "base/crc.h"
#include "base/reader.h"
#include "base/text.h"
#include "codec/pickle_opcodes.h"

enum {
    LINE_BYTES = 1024,
    SHARED_VALUES = 4096,
    LONGEST_SHARED = 64, /* bytes of a text, or of the pointers in a tuple */
};

typedef struct machine {
    tp_arena *arena;
    tp_arena scratch; /* for the stack, the marks and the memo */
    tp_reader reader;
    tp_pickle_result *result;
    uint64_t memory;
    tp_pickle_list stack;
    TP_VECTOR(size_t) marks;
    tp_pickle_list memo;
    size_t memo_used;
    tp_pickle *shared[SHARED_VALUES]; /* recent values, by hash */
    tp_pickle spare;
} machine;

static bool failed(const machine *m)
{
    return m->reader.status < 0;
}

static void fail(machine *m, const char *cause)
{
    if (!failed(m))
        m->reader.status = tp_fail_input(m->reader.err, "damaged pickle at offset %" PRIu64 ": %s",
                                         m->reader.position, cause);
}

static bool spend(machine *m, uint64_t bytes)
{
    m->memory += bytes;
    if (!failed(m) && m->memory > TP_PICKLE_MAX_MEMORY)
        m->reader.status = tp_fail(m->reader.err, TP_ERR_UNSUPPORTED,
                                   "the pickle's objects are over the limit of %s; save the weights alone",
                                   tp_size_text(TP_PICKLE_MAX_MEMORY).text);
    return !failed(m);
}

static void *allocate(machine *m, size_t size)
{
    void *block = spend(m, size) ? tp_arena_alloc(m->arena, 1, size) : NULL;
    if (!block && !failed(m))
        m->reader.status = tp_fail_memory(m->reader.err);
    return block;
}

static void append(machine *m, tp_pickle_list *list, tp_pickle *node)
{
    tp_arena *arena = list == &m->stack || list == &m->memo ? &m->scratch : m->arena;
    if (spend(m, list->count == list->capacity ? 2 * list->capacity * sizeof(tp_pickle *) : 0))
        m->reader.status = TP_PUSH(arena, list, m->reader.err, node);
}

static tp_pickle *push_new(machine *m, tp_pickle_kind kind)
{
    tp_pickle *node = allocate(m, sizeof *node);
    node = node ? node : &m->spare;
    *node = (tp_pickle){.kind = kind, .keyed = kind == TP_PICKLE_DICT};
    append(m, &m->stack, node);
    return node;
}

static tp_string contents_of(const tp_pickle *value)
{
    if (value->kind == TP_PICKLE_SEQUENCE)
        return (tp_string){(const char *)value->items.items, value->items.count * sizeof(tp_pickle *)};
    bool has_text =
        value->kind == TP_PICKLE_TEXT || value->kind == TP_PICKLE_BYTES || value->kind == TP_PICKLE_GLOBAL;
    return has_text ? value->text : (tp_string){(const char *)&value->integer, sizeof value->integer};
}

static tp_pickle *keep(machine *m, const tp_pickle *value)
{
    tp_string contents = contents_of(value);
    bool is_number = contents.data == (const char *)&value->integer;
    tp_pickle *node =
        allocate(m, sizeof *node + (is_number ? 0 : contents.size + (value->kind != TP_PICKLE_SEQUENCE)));
    if (!node)
        return &m->spare;
    *node = *value;
    if (!is_number && contents.size)
        memcpy(node + 1, contents.data, contents.size);
    if (value->kind == TP_PICKLE_SEQUENCE)
        node->items.items = (tp_pickle **)(node + 1);
    else if (!is_number)
        node->text.data = (const char *)(node + 1);
    return node;
}

/* Pushes a copy of an immutable value and its contents. The description of each tensor repeats most of the
 * one before it, so a recent equal node serves again. */
static void push_value(machine *m, tp_pickle value)
{
    tp_string contents = contents_of(&value);
    if (contents.size > LONGEST_SHARED) {
        append(m, &m->stack, keep(m, &value));
        return;
    }
    uint32_t hash = contents.size ? tp_crc32(value.kind, contents.data, contents.size) : value.kind;
    tp_pickle **slot = &m->shared[hash % TP_COUNT_OF(m->shared)];
    if (!*slot || (*slot)->kind != value.kind || !tp_string_equal(contents_of(*slot), contents))
        *slot = keep(m, &value);
    append(m, &m->stack, *slot);
}

/* Where the top `count` items start. They must all lie above the latest mark. */
static size_t last(machine *m, size_t count)
{
    size_t floor = m->marks.count ? m->marks.items[m->marks.count - 1] : 0;
    if (m->stack.count - floor < count)
        fail(m, "an operand is missing");
    return failed(m) ? m->stack.count : m->stack.count - count;
}

static tp_pickle *top(machine *m)
{
    size_t at = last(m, 1);
    return failed(m) ? &m->spare : m->stack.items[at];
}

static tp_pickle *pop(machine *m)
{
    tp_pickle *node = top(m);
    m->stack.count -= !failed(m);
    return node;
}

static void push_mark(machine *m)
{
    if (spend(m, m->marks.count == m->marks.capacity ? 2 * m->marks.capacity * sizeof(size_t) : 0))
        m->reader.status = TP_PUSH(&m->scratch, &m->marks, m->reader.err, m->stack.count);
}

static size_t pop_mark(machine *m)
{
    if (m->marks.count == 0)
        fail(m, "a mark is missing");
    return failed(m) ? m->stack.count : m->marks.items[--m->marks.count];
}

/* Replaces the items from `start` on with a tuple of them. */
static void push_tuple(machine *m, size_t start)
{
    size_t count = m->stack.count - start;
    m->stack.count = start;
    push_value(
        m, (tp_pickle){TP_PICKLE_SEQUENCE, .items = {count ? m->stack.items + start : NULL, count, count}});
}

/* Moves the items from `start` on into the container below them. */
static void fill(machine *m, size_t start, bool keyed)
{
    size_t end = m->stack.count;
    m->stack.count = start;
    tp_pickle *container = top(m);
    if (container->kind == TP_PICKLE_OBJECT && container->items.count == 0)
        container->keyed = keyed;
    bool fits = container->kind == TP_PICKLE_OBJECT ||
                container->kind == (keyed ? TP_PICKLE_DICT : TP_PICKLE_SEQUENCE);
    if (!fits || container->keyed != keyed || (keyed && (end - start) % 2))
        fail(m, "items are added to something that cannot take them");
    for (size_t i = start; i < end && !failed(m); i++)
        append(m, &container->items, m->stack.items[i]);
}

static void push_integer(machine *m, int64_t value)
{
    push_value(m, (tp_pickle){TP_PICKLE_INTEGER, .integer = value});
}

/* Two's complement, of any length. */
static void push_signed(machine *m, uint64_t size)
{
    if (size > sizeof(int64_t)) {
        tp_reader_skip(&m->reader, size);
        push_new(m, TP_PICKLE_OPAQUE);
        return;
    }
    uint64_t bits = tp_reader_le(&m->reader, size), sign = size ? 1ULL << (8 * size - 1) : 0;
    push_integer(m, (int64_t)((bits ^ sign) - sign));
}

static void push_float(machine *m)
{
    uint64_t bits = __builtin_bswap64(tp_reader_le(&m->reader, 8));
    memcpy(&push_new(m, TP_PICKLE_FLOAT)->real, &bits, sizeof bits);
}

static const char *read_line(machine *m, char line[LINE_BYTES])
{
    size_t size = 0;
    while (size < LINE_BYTES - 1 && !failed(m) && (line[size] = (char)tp_reader_le(&m->reader, 1)) != '\n')
        size++;
    if (size == LINE_BYTES - 1)
        fail(m, "a line does not end");
    spend(m, size);
    line[size] = '\0';
    return line;
}

/* Python 2 writes integers beyond 32 bits as text. */
static void push_decimal(machine *m)
{
    char line[LINE_BYTES];
    int64_t value;
    read_line(m, line);
    if (tp_parse_i64((tp_string){line, strcspn(line, "L")}, &value))
        push_integer(m, value);
    else
        push_new(m, TP_PICKLE_OPAQUE);
}

static void push_string(machine *m, tp_pickle_kind kind, size_t length_bytes)
{
    uint64_t size = tp_reader_le(&m->reader, length_bytes);
    char text[TP_PICKLE_MAX_LOADED];
    if (size > sizeof text) {
        tp_pickle *node = push_new(m, kind);
        node->offset = m->reader.position;
        node->text = (tp_string){NULL, size};
        tp_reader_skip(&m->reader, size);
        return;
    }
    tp_pickle value = {kind, .text = {text, size}, .offset = m->reader.position};
    if (tp_reader_read(&m->reader, text, size) == 0)
        push_value(m, value);
}

static void push_global(machine *m, const char *module, const char *name)
{
    if (!module || !name) {
        fail(m, "a global has no valid name");
        return;
    }
    char text[2 * TP_PICKLE_MAX_LOADED + 2];
    (void)snprintf(text, sizeof text, "%s.%s", module, name);
    push_value(m, (tp_pickle){TP_PICKLE_GLOBAL, .text = tp_string_of(text)});
}

static void read_global(machine *m)
{
    char module[LINE_BYTES], name[LINE_BYTES];
    read_line(m, module);
    push_global(m, module, read_line(m, name));
}

static void pop_global(machine *m)
{
    const char *name = tp_pickle_text(pop(m));
    push_global(m, tp_pickle_text(pop(m)), name);
}

static void push_call(machine *m)
{
    tp_pickle *arguments = pop(m), *callable = pop(m), *node = push_new(m, TP_PICKLE_OBJECT);
    node->callable = callable;
    node->arguments = arguments;
}

/* An instance of one of Python 2's old classes: the class and the arguments follow a mark. */
static void push_instance(machine *m)
{
    size_t start = pop_mark(m);
    push_tuple(m, tp_min(start + 1, m->stack.count));
    push_call(m);
}

static void push_persistent(machine *m)
{
    tp_pickle *id = pop(m), *node = push_new(m, TP_PICKLE_PERSISTENT);
    node->arguments = id;
    append(m, &m->result->persistent, node);
}

static void build(machine *m)
{
    tp_pickle *state = pop(m), *object = top(m);
    if (object->kind == TP_PICKLE_OBJECT)
        object->state = state;
}

/* With nothing above the latest mark, that is what goes. */
static void discard(machine *m)
{
    if (m->marks.count && m->marks.items[m->marks.count - 1] == m->stack.count)
        m->marks.count--;
    else
        pop(m);
}

static void remember(machine *m, uint64_t index)
{
    tp_pickle *node = top(m);
    if (index > m->reader.position + UINT8_MAX) /* Python numbers objects in order, and each takes a byte */
        fail(m, "a memo index is out of range");
    while (m->memo.count <= index && !failed(m))
        append(m, &m->memo, NULL);
    if (failed(m))
        return;
    m->memo_used += !m->memo.items[index];
    m->memo.items[index] = node;
}

static void recall(machine *m, uint64_t index)
{
    if (index < m->memo.count && m->memo.items[index])
        append(m, &m->stack, m->memo.items[index]);
    else
        fail(m, "it refers to an object that it never stored");
}

/* clang-format off */
/* These three return false for an opcode that is not theirs. */
static bool step_value(machine *m, tp_pickle_opcode opcode)
{
    switch (opcode) {
    case OP_NONE: push_value(m, (tp_pickle){.kind = TP_PICKLE_NONE, .integer = 0}); break;
    case OP_NEWTRUE:
    case OP_NEWFALSE: push_value(m, (tp_pickle){TP_PICKLE_BOOL, .integer = opcode == OP_NEWTRUE}); break;
    case OP_BININT1:
    case OP_BININT2: push_integer(m, (int64_t)tp_reader_le(&m->reader, opcode == OP_BININT1 ? 1 : 2)); break;
    case OP_BININT: push_signed(m, 4); break;
    case OP_LONG1:
    case OP_LONG4: push_signed(m, tp_reader_le(&m->reader, opcode == OP_LONG1 ? 1 : 4)); break;
    case OP_INT:
    case OP_LONG: push_decimal(m); break;
    case OP_BINFLOAT: push_float(m); break;
    case OP_SHORT_BINUNICODE: push_string(m, TP_PICKLE_TEXT, 1); break;
    case OP_BINUNICODE: push_string(m, TP_PICKLE_TEXT, 4); break;
    case OP_BINUNICODE8: push_string(m, TP_PICKLE_TEXT, 8); break;
    case OP_SHORT_BINSTRING:
    case OP_SHORT_BINBYTES: push_string(m, TP_PICKLE_BYTES, 1); break;
    case OP_BINSTRING:
    case OP_BINBYTES: push_string(m, TP_PICKLE_BYTES, 4); break;
    case OP_BINBYTES8:
    case OP_BYTEARRAY8: push_string(m, TP_PICKLE_BYTES, 8); break;
    case OP_EXT1:
    case OP_EXT2:
    case OP_EXT4:
        tp_reader_skip(&m->reader, 1U << (opcode - OP_EXT1));
        push_new(m, TP_PICKLE_OPAQUE);
        break;
    default: return false;
    }
    return true;
}

static bool step_structure(machine *m, tp_pickle_opcode opcode)
{
    switch (opcode) {
    case OP_EMPTY_TUPLE: push_tuple(m, m->stack.count); break;
    case OP_EMPTY_LIST:
    case OP_EMPTY_SET: push_new(m, TP_PICKLE_SEQUENCE); break;
    case OP_EMPTY_DICT: push_new(m, TP_PICKLE_DICT); break;
    case OP_TUPLE1:
    case OP_TUPLE2:
    case OP_TUPLE3: push_tuple(m, last(m, (size_t)(opcode - OP_TUPLE1) + 1)); break;
    case OP_TUPLE:
    case OP_FROZENSET: push_tuple(m, pop_mark(m)); break;
    case OP_APPEND: fill(m, last(m, 1), false); break;
    case OP_APPENDS:
    case OP_ADDITEMS: fill(m, pop_mark(m), false); break;
    case OP_SETITEM: fill(m, last(m, 2), true); break;
    case OP_SETITEMS: fill(m, pop_mark(m), true); break;
    case OP_GLOBAL: read_global(m); break;
    case OP_STACK_GLOBAL: pop_global(m); break;
    case OP_NEWOBJ_EX:
        pop(m); /* keyword arguments */
        push_call(m);
        break;
    case OP_REDUCE:
    case OP_NEWOBJ: push_call(m); break;
    case OP_OBJ: push_instance(m); break;
    case OP_BUILD: build(m); break;
    case OP_BINPERSID: push_persistent(m); break;
    default: return false;
    }
    return true;
}

static bool step_control(machine *m, tp_pickle_opcode opcode)
{
    switch (opcode) {
    case OP_PROTO:
    case OP_FRAME: tp_reader_skip(&m->reader, opcode == OP_PROTO ? 1 : 8); break;
    case OP_STOP: m->result->root = pop(m); break;
    case OP_MARK: push_mark(m); break;
    case OP_POP: discard(m); break;
    case OP_POP_MARK: m->stack.count = pop_mark(m); break;
    case OP_DUP: append(m, &m->stack, top(m)); break;
    case OP_BINPUT:
    case OP_LONG_BINPUT: remember(m, tp_reader_le(&m->reader, opcode == OP_BINPUT ? 1 : 4)); break;
    case OP_MEMOIZE: remember(m, m->memo_used); break;
    case OP_BINGET:
    case OP_LONG_BINGET: recall(m, tp_reader_le(&m->reader, opcode == OP_BINGET ? 1 : 4)); break;
    default: return false;
    }
    return true;
}
/* clang-format on */

int tp_pickle_parse(tp_arena *arena, const tp_source *source, uint64_t offset, tp_pickle_result *result,
                    tp_error *err)
{
    machine m = {.arena = arena, .result = result};
    *result = (tp_pickle_result){0};
    tp_reader_init(&m.reader, source, offset, err);
    for (size_t steps = 0; !result->root && !failed(&m); steps++) {
        if (steps == TP_PICKLE_MAX_OPCODES) {
            m.reader.status = tp_fail(err, TP_ERR_UNSUPPORTED,
                                      "the pickle is over the limit of %d opcodes; save the weights alone",
                                      TP_PICKLE_MAX_OPCODES);
            break;
        }
        tp_pickle_opcode opcode = (tp_pickle_opcode)tp_reader_le(&m.reader, 1);
        if (!step_value(&m, opcode) && !step_structure(&m, opcode) && !step_control(&m, opcode))
            fail(&m, "an opcode is not one of protocols 2 to 5");
    }
    tp_arena_free(&m.scratch);
    if (failed(&m))
        *result = (tp_pickle_result){0};
    result->end = m.reader.position;
    return m.reader.status;
}
