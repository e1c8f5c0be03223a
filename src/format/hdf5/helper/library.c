#include "format/hdf5/helper/library.h"

#include <stdio.h>

hid_t tp_h5_start(void)
{
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    H5PLset_loading_state(0);
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    /* An output is locked by us already, and an input may be on a file system without locks. */
    H5Pset_file_locking(access, false, true);
    return access;
}

static herr_t keep_innermost(unsigned depth, const H5E_error2_t *entry, void *result)
{
    tp_label *cause = result;
    if (depth > 0 || !entry->desc)
        return 0;
    /* A failed system call comes with its every argument, of which the system's own words are enough. */
    static const char system_words[] = "error message = '";
    const char *words = strstr(entry->desc, system_words);
    const char *text = words ? words + sizeof system_words - 1 : entry->desc;
    (void)snprintf(cause->text, sizeof cause->text, "%.*s", (int)strcspn(text, words ? "'" : "\n"), text);
    return 0;
}

int tp_h5_check(int64_t result, const char *what, tp_error *err)
{
    if (result >= 0)
        return 0;
    tp_label cause = {"libhdf5 gives no reason"};
    H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_innermost, &cause);
    if (strstr(cause.text, "allocat"))
        return tp_fail(err, TP_ERR_MEMORY, "out of memory in libhdf5: %s", cause.text);
    if (strstr(cause.text, "version"))
        return tp_fail_input(err,
                             "%s, or too new for libhdf5 %d.%d: %s; if it was saved with libver='latest', "
                             "save it without",
                             what, H5_VERS_MAJOR, H5_VERS_MINOR, cause.text);
    return tp_fail_input(err, "%s: %s", what, cause.text);
}

int tp_h5_send_error(const tp_error *cause)
{
    tp_error lost;
    tp_hdf5_record record = {.kind = TP_HDF5_ERROR, .type = (uint64_t)-cause->status};
    return tp_hdf5_send(TP_HELPER_SOCKET, record, NULL, tp_string_of(cause->message), &lost);
}

static hid_t make_half(size_t mantissa_bits)
{
    size_t exponent_bits = 15 - mantissa_bits;
    hid_t type = H5Tcopy(H5T_IEEE_F32LE);
    H5Tset_fields(type, 15, mantissa_bits, exponent_bits, 0, mantissa_bits);
    H5Tset_size(type, 2);
    H5Tset_ebias(type, (1U << (exponent_bits - 1)) - 1);
    return type;
}

static hid_t make_bool(void)
{
    hid_t type = H5Tenum_create(H5T_STD_I8LE);
    H5Tenum_insert(type, "FALSE", &(int8_t){0});
    H5Tenum_insert(type, "TRUE", &(int8_t){1});
    return type;
}

static hid_t make_complex(hid_t part)
{
    hid_t type = H5Tcreate(H5T_COMPOUND, 2 * H5Tget_size(part));
    H5Tinsert(type, "r", 0, part);
    H5Tinsert(type, "i", H5Tget_size(part), part);
    return type;
}

hid_t tp_h5_type(tp_type type)
{
    static hid_t types[TP_TYPE_COUNT];
    if (!types[TP_TYPE_F64]) {
        types[TP_TYPE_F64] = H5T_IEEE_F64LE;
        types[TP_TYPE_F32] = H5T_IEEE_F32LE;
        types[TP_TYPE_F16] = make_half(10);
        types[TP_TYPE_BF16] = make_half(7);
        types[TP_TYPE_BOOL] = make_bool();
        types[TP_TYPE_I8] = H5T_STD_I8LE;
        types[TP_TYPE_U8] = H5T_STD_U8LE;
        types[TP_TYPE_I16] = H5T_STD_I16LE;
        types[TP_TYPE_U16] = H5T_STD_U16LE;
        types[TP_TYPE_I32] = H5T_STD_I32LE;
        types[TP_TYPE_U32] = H5T_STD_U32LE;
        types[TP_TYPE_I64] = H5T_STD_I64LE;
        types[TP_TYPE_U64] = H5T_STD_U64LE;
        types[TP_TYPE_C64] = make_complex(H5T_IEEE_F32LE);
        types[TP_TYPE_C128] = make_complex(H5T_IEEE_F64LE);
    }
    return types[type] ? types[type] : H5I_INVALID_HID;
}

static tp_type classify_integer(hid_t stored, size_t size)
{
    static const tp_type types[2][9] = {
        {[1] = TP_TYPE_U8, [2] = TP_TYPE_U16, [4] = TP_TYPE_U32, [8] = TP_TYPE_U64},
        {[1] = TP_TYPE_I8, [2] = TP_TYPE_I16, [4] = TP_TYPE_I32, [8] = TP_TYPE_I64}};
    return size <= 8 ? types[H5Tget_sign(stored) == H5T_SGN_2][size] : TP_TYPE_NONE;
}

static tp_type classify_float(hid_t stored, size_t size)
{
    size_t mantissa_bits = 0;
    H5Tget_fields(stored, NULL, NULL, NULL, NULL, &mantissa_bits);
    if (size == 2 && (mantissa_bits == 10 || mantissa_bits == 7))
        return mantissa_bits == 10 ? TP_TYPE_F16 : TP_TYPE_BF16;
    if (size <= 4)
        return TP_TYPE_F32;
    return size <= 8 ? TP_TYPE_F64 : TP_TYPE_NONE;
}

static bool has_only_members(hid_t stored, const char *first, const char *second)
{
    return H5Tget_nmembers(stored) == 2 && H5Tget_member_index(stored, first) >= 0 &&
           H5Tget_member_index(stored, second) >= 0;
}

tp_type tp_h5_classify(hid_t stored)
{
    size_t size = H5Tget_size(stored);
    switch (H5Tget_class(stored)) {
    case H5T_INTEGER:
        return classify_integer(stored, size);
    case H5T_FLOAT:
        return classify_float(stored, size);
    case H5T_ENUM:
        return has_only_members(stored, "FALSE", "TRUE") ? TP_TYPE_BOOL : classify_integer(stored, size);
    case H5T_COMPOUND:
        if (!has_only_members(stored, "r", "i") || H5Tget_member_class(stored, 0) != H5T_FLOAT || size > 16)
            return TP_TYPE_NONE;
        return size <= 8 ? TP_TYPE_C64 : TP_TYPE_C128;
    case H5T_STRING:
        return TP_TYPE_STRING;
    default:
        return TP_TYPE_NONE;
    }
}

tp_type tp_h5_type_of_value(tp_value_type type)
{
    static const tp_type types[] = {
        [TP_VALUE_U8] = TP_TYPE_U8,   [TP_VALUE_I8] = TP_TYPE_I8,     [TP_VALUE_U16] = TP_TYPE_U16,
        [TP_VALUE_I16] = TP_TYPE_I16, [TP_VALUE_U32] = TP_TYPE_U32,   [TP_VALUE_I32] = TP_TYPE_I32,
        [TP_VALUE_U64] = TP_TYPE_U64, [TP_VALUE_I64] = TP_TYPE_I64,   [TP_VALUE_F32] = TP_TYPE_F32,
        [TP_VALUE_F64] = TP_TYPE_F64, [TP_VALUE_BOOL] = TP_TYPE_BOOL, [TP_VALUE_STRING] = TP_TYPE_STRING};
    return types[type];
}
