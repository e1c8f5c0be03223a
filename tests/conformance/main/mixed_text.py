"""Texts on which two tokenizers are most likely to differ."""

ASCII = [
    "Hello world, it's a test: we've 1234567 apples, 3.14159 pies and 42 more; THEY'RE gone, I'm told.",
    "def f(x_1, *args):\n\tif x_1 >= 0x1F and args[0] != '\\n':\n"
    '        return {"a": [1, 22, 333]}  # ok\r\n\r\n',
    "a  b   c    d        e\n\n\nf \t g\n \n h",
    "  leading and trailing blanks   ",
    "camelCaseWord HTTPServer snake_case path/to/file.txt https://example.org/?q=1&r=2024",
    "x",
]
# llama.cpp's WordPiece keeps only the first letter of each Hangul syllable.
WITHOUT_HANGUL = [
    *ASCII,
    "你好，世界！日本語のテキストとカタカナ。 2024年12月",
    "emoji 🙂🙂 👩‍👩‍👧 🇩🇪 and symbols ± € → ½",
    "Übergrößen naïve café, Привет мир, Ελληνικά",
]
MIXED = [*WITHOUT_HANGUL, "한국어 문장입니다"]
