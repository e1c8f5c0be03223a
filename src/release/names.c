#include "release/names.h"

#include "base/text.h"

enum {
    LONGEST_NAME = 96
};

static bool is_alphanumeric(char c)
{
    return tp_is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

static bool is_name_character(char c)
{
    return is_alphanumeric(c) || c == '-' || c == '_' || c == '.';
}

bool tp_is_plain_name(tp_string name)
{
    for (size_t i = 0; i < name.size; i++)
        if (!is_name_character(name.data[i]))
            return false;
    return name.size > 0 && is_alphanumeric(name.data[0]);
}

bool tp_is_repository_name(tp_string name)
{
    return name.size <= LONGEST_NAME && tp_is_plain_name(name);
}

bool tp_is_repository_id(tp_string id)
{
    const char *slash = id.size ? memchr(id.data, '/', id.size) : NULL;
    if (!slash)
        return tp_is_repository_name(id);
    size_t owner = (size_t)(slash - id.data);
    return tp_is_repository_name((tp_string){id.data, owner}) &&
           tp_is_repository_name((tp_string){slash + 1, id.size - owner - 1});
}

const char *tp_repository_name_like(tp_arena *arena, const char *text)
{
    char name[LONGEST_NAME + 1];
    size_t size = 0;
    for (; *text && size < LONGEST_NAME; text++)
        if (is_alphanumeric(*text) || (size && is_name_character(*text)))
            name[size++] = *text;
        else if (size && is_alphanumeric(name[size - 1]))
            name[size++] = '-';
    while (size && !is_alphanumeric(name[size - 1]))
        size--;
    return size ? tp_arena_copy(arena, name, size) : "model";
}
