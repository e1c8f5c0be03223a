#include "run/llama/openings.h"

#include <stddef.h>

#include "base/checked.h"

/* In each list, every fourth opening is kept for evaluation. */

static const char *const prose[] = {
    "The river rises in the northern highlands and",
    "By the time the ferry reached the island, Marta had",
    "City officials said on Tuesday that",
    "The treaty, signed after eleven years of war,",
    "Abstract. We study the effect of",
    "In most flowering plants, the",
    "I have been putting off writing this post, but",
    "The old man folded the letter twice and said, \"",
    "He was born in 1874, the third son of a",
    "Shares fell sharply after the company",
    "Ingredients\n\n- 2 cups",
    "A patient with chest pain and shortness of breath should",
    "1. Definitions. In this Agreement,",
    "The home side went ahead in the twelfth minute when",
    "Philosophers have long disagreed about whether",
    "The band's second album, released in",
    "When a star has used up its hydrogen,",
    "Dear Ms. Okafor,\n\nThank you for",
    "\"You can't be serious,\" she whispered. \"",
    "Three days in Lisbon: where to",
    "The empire reached its greatest extent under",
    "I bought this two months ago and honestly",
    "To reset the device, first",
    "The committee's report found that",
    "The film follows a retired",
    "Inflation affects savers and borrowers differently because",
    "The wind came down across the fields,\nAnd",
    "The species was first described in 1902 from",
    "INTERVIEWER: What made you decide to",
    "The town has a population of",
    "Children learn their first words by",
    "In computer networking, a",
};

static const char *const code[] = {
    "import os\nimport sys\n\n\ndef",
    "#include <stdio.h>\n#include <stdlib.h>\n\nstatic",
    "import React, { useState } from 'react';\n\nexport",
    "import numpy as np\n\n\nclass",
    "SELECT c.name, COUNT(*) AS",
    "#!/bin/bash\nset -e\n\n",
    "package com.example.store;\n\nimport java.util.List;\n\npublic class",
    "const express = require('express');\nconst app =",
    "use std::collections::HashMap;\n\npub",
    "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n",
    "def merge_sorted(left, right):\n    \"\"\"",
    "template <typename T>\nclass",
    "package main\n\nimport (\n\t\"fmt\"\n",
    "{\n  \"id\": 1042,\n  \"name\":",
    "## Installation\n\nRun the following command:\n\n```",
    "version: \"3\"\nservices:\n ",
    "class Account:\n    def __init__(self,",
    "Traceback (most recent call last):\n  File \"",
    "using System;\n\nnamespace",
    "CREATE TABLE orders (\n   ",
};

static const char *const mathematics[] = {
    "A train covers 240 km in 3 hours. How far does it go in 5 hours?\nStep 1:",
    "Theorem. Let $f$ be a continuous function on $[a, b]$. Then",
    "17 + 26 = 43\n58 - 19 = 39\n12 * 14 =",
    "Solve 3x + 7 = 25.\nSolution:",
    "| Year | Revenue | Growth |\n|---|---|---|\n| 2018 |",
    "The probability of drawing two aces from a deck of 52 cards is",
    "To find the derivative of $y = x^3 \\sin x$, we",
    "Proof. Suppose that $n$ is an odd integer. Then",
    "A block of mass 2 kg slides down a slope of 30 degrees. Its acceleration",
    "date,city,low,high\n2021-03-01,",
    "The eigenvalues of the matrix $A =",
    "144 / 12 = 12\n35 * 6 = 210\n918 - 277 =",
};

static const char *const languages[] = {
    "这座城市位于长江下游，",
    "La ciudad fue fundada en el siglo XVI por",
    "Die Bundesregierung hat am Mittwoch",
    "Au début du printemps, les habitants du village",
    "В конце девятнадцатого века",
    "昨日の夜、駅の近くで",
    "Il était une fois, dans un petit port de Bretagne,",
    "Según los investigadores, el nuevo tratamiento",
    "O governo anunciou nesta segunda-feira que",
    "Il romanzo racconta la storia di",
    "تقع المدينة على ساحل البحر",
    "人工智能的发展给教育带来了",
    "한국의 전통 음식은",
    "भारत की सबसे लंबी नदी",
    "Η πόλη χτίστηκε γύρω από",
    "Als sie am nächsten Morgen aufwachte,",
    "Türkiye'nin en kalabalık şehri olan",
    "Thành phố này nổi tiếng với",
    "W ostatnich latach coraz więcej",
    "Учёные обнаружили, что",
    "Pemerintah daerah berencana untuk",
    "他推开门，发现屋里",
    "De gemeente heeft besloten om",
    "日本の四季は",
};

static const char *const requests[] = {
    "Why is the sky blue?",
    "Write a Python function that checks whether a string is a palindrome.",
    "Tell me a short story about a lighthouse keeper.",
    "What caused the French Revolution?",
    "Pens cost $3 and notebooks $7. What do 4 pens and 5 notebooks cost? Show your steps.",
    "I can't sleep before exams. Any advice?",
    "Draft a polite email that asks for a later deadline.",
    "Write a JavaScript function that removes duplicates from an array.",
    "请介绍一下中国的春节。",
    "Compare renting and buying a home.",
    "Explain the difference between a process and a thread.",
    "Plan three vegetarian dinners for me.",
    "Translate into French: The museum is closed on Mondays, but the garden stays open.",
    "¿Cómo puedo aprender a tocar la guitarra?",
    "How do vaccines work?",
    "What is 15% of 260? Explain how you got it.",
    "List five planets with their diameters, as JSON.",
    "Write a poem about the first snow.",
    "My SQL query with three joins is slow. What should I check?",
    "Wie funktioniert ein Elektromotor?",
    "Hi! What can you help me with?",
    "All cats are mammals, and some mammals swim. Does it follow that some cats swim?",
    "Summarize the plot of Hamlet.",
    "Pretend that you are a tour guide in Rome, and greet your group.",
};

typedef struct subject {
    const char *const *openings;
    size_t count;
} subject;

enum {
    PROSE,
    CODE,
    MATHEMATICS,
    LANGUAGES,
    REQUESTS
};

static const subject subjects[] = {
    [PROSE] = {prose, TP_COUNT_OF(prose)},
    [CODE] = {code, TP_COUNT_OF(code)},
    [MATHEMATICS] = {mathematics, TP_COUNT_OF(mathematics)},
    [LANGUAGES] = {languages, TP_COUNT_OF(languages)},
    [REQUESTS] = {requests, TP_COUNT_OF(requests)},
};

static const unsigned char rota[] = {PROSE,    REQUESTS, CODE,      LANGUAGES, PROSE, MATHEMATICS,
                                     REQUESTS, PROSE,    CODE,      LANGUAGES, PROSE, REQUESTS,
                                     PROSE,    CODE,     LANGUAGES, PROSE};

tp_opening tp_opening_at(tp_text_purpose purpose, uint64_t index)
{
    unsigned which = rota[index % sizeof rota];
    uint64_t turn = 0;
    for (size_t i = 0; i < sizeof rota; i++)
        if (rota[i] == which)
            turn += index / sizeof rota + (i < index % sizeof rota);
    uint64_t place = purpose == TP_TEXT_EVALUATION ? 4 * turn + 3 : turn + turn / 3;
    return (tp_opening){subjects[which].openings[place % subjects[which].count], which == REQUESTS};
}
