/* A parsed recipe, as the engine's files share it. */
#ifndef TP_RECIPE_RULE_H
#define TP_RECIPE_RULE_H

#include "recipe/recipe.h"

enum {
    TP_RULE_MAX_PLACEHOLDERS = 8,
    TP_RULE_MAX_AXES = 48,
    TP_PATTERN_MAX_ITEMS = 48, /* of a name, and of its axes */
    TP_ELLIPSIS = -1
};

/* Literal text is a choice of one. */
typedef struct tp_name_part {
    int placeholder;  /* -1 if what it matches is not kept */
    bool any_text;    /* {name:*} */
    tp_names choices; /* NULL among them stands for any word */
} tp_name_part;

/* One axis where it stands. "(mp g+u) c" is mp, g and u in dimension 0, of which g is in term 0 of the sum
 * and u in term 1, and then c in dimension 1. */
typedef struct tp_axis_item {
    int axis; /* in the rule's table, or TP_ELLIPSIS */
    unsigned dim;
    int term;     /* -1 outside the sum */
    bool grouped; /* an ellipsis in parentheses makes one dimension instead of several */
} tp_axis_item;

typedef struct tp_axes {
    TP_VECTOR(tp_axis_item) items;
    unsigned dim_count;
    unsigned term_count; /* 0 if there is no sum */
} tp_axes;

/* One tensor of a rule: "NAME: AXES". */
typedef struct tp_pattern {
    const char *name_text; /* with the recipe's "names" spelt out */
    const char *axes_text;
    TP_VECTOR(tp_name_part) parts;
    unsigned placeholders; /* a bit for each one that the name uses */
    /* Each stacked placeholder of the name comes first as a dimension of its own, in the rule's order. */
    tp_axes axes;
    unsigned stacked_count;
} tp_pattern;

typedef TP_VECTOR(tp_pattern) tp_side;

typedef struct tp_rule_axis {
    const char *name; /* for a number, its digits */
    uint64_t length;  /* of a number; 0 for a name */
} tp_rule_axis;

typedef struct tp_rule {
    const tp_json *json;
    const char *recipe_name;
    tp_side sides[2];
    tp_names placeholders;
    unsigned stacked;  /* a bit for each placeholder that is an axis too */
    unsigned computed; /* likewise for each that is among the rule's "numbers" */
    TP_VECTOR(tp_rule_axis) axes;
    bool fills;
    bool exponentiates;
} tp_rule;

struct tp_recipe {
    const char *name;
    TP_VECTOR(const tp_json *) levels; /* itself, then what it extends */
    tp_names level_names;
    TP_VECTOR(tp_rule) rules;
};

/* The value of each placeholder. */
typedef struct tp_bindings {
    tp_string values[TP_RULE_MAX_PLACEHOLDERS];
} tp_bindings;

/* name.c */
int tp_name_parse(tp_arena *arena, tp_string text, tp_rule *rule, tp_pattern *pattern, tp_error *err);
/* Placeholders with a bit in `numeric` match digits alone. */
bool tp_name_match(const tp_pattern *pattern, const char *name, unsigned numeric, tp_bindings *bindings);
/* A placeholder with no value is shown as its first choice, or as {name}. NULL when memory runs out. */
const char *tp_name_render(tp_arena *arena, const tp_rule *rule, const tp_pattern *pattern,
                           const tp_bindings *bindings);

/* axes.c */
int tp_axes_parse(tp_arena *arena, const char *text, tp_rule *rule, tp_axes *axes, tp_error *err);
/* -1 if the rule has no such axis. */
int tp_rule_find_axis(const tp_rule *rule, const char *name);

/* rule.c */
int tp_rule_parse(tp_arena *arena, const tp_recipe *recipe, const tp_json *json, tp_rule *rule,
                  tp_error *err);
/* Replaces each <NAME> that is among the recipe's "names". */
int tp_recipe_spell_out(tp_arena *arena, const tp_recipe *recipe, const char *text, const char **spelt,
                        tp_error *err);

#endif
