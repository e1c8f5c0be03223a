"""The MindFormers layouts stated with index formulas in numpy, independently of the recipes."""

import numpy as np

RENAMED = {
    "input_layernorm.weight": ("attention_norm.weight", "H"),
    "self_attention.query.weight": ("attention.wq.weight", "HH"),
    "self_attention.key_value.weight": ("attention.wk_v.weight", "KH"),
    "self_attention.dense.weight": ("attention.wo.weight", "HH"),
    "self_attention.dense.bias": ("attention.wo.bias", "H"),
    "post_attention_layernorm.weight": ("ffn_norm.weight", "H"),
    "mlp.gate_proj.weight": ("feed_forward.w1.weight", "FH"),
    "mlp.down_proj.weight": ("feed_forward.w2.weight", "HF"),
    "mlp.down_proj.bias": ("feed_forward.w2.bias", "H"),
    "mlp.up_proj.weight": ("feed_forward.w3.weight", "FH"),
}


def interleave(source, parts, groups):
    """Target row r is source column ((r / B) mod P) * W + (r / (P * B)) * B + r mod B."""
    width = source.shape[1] // parts
    block, row = width // groups, np.arange(source.shape[1])
    return source.T[(row // block % parts) * width + row // (parts * block) * block + row % block]


def telechat(size, mp=4, hidden=64, feed_forward=88, vocabulary=50, layers=2):
    """Random float16 weights of "7b", "12b" or "52b": the source and what MindFormers expects."""
    random = np.random.default_rng(7)
    lengths = {"H": hidden, "K": 2 * hidden, "Q": 3 * hidden, "F": feed_forward, "G": 2 * feed_forward}
    lengths["V"] = vocabulary
    source, target = {}, {}

    def add(name, target_name, shape, change=lambda tensor: tensor):
        source[name] = random.standard_normal([lengths[letter] for letter in shape]).astype(np.float16)
        target[target_name] = change(source[name])

    prefix = "" if size == "7b" else "transformer."
    embedding = "wte" if size == "52b" else "word_embeddings"
    add(f"{prefix}{embedding}.weight", "model.tok_embeddings.embedding_weight", "VH")
    add(f"{prefix}ln_f.weight", "model.norm_out.weight", "H")
    if size != "7b":
        add("lm_head.weight", "lm_head.weight", "VH")
    for i in range(layers):
        a, b = f"{prefix}h.{i}.", f"model.layers.{i}."
        if size != "52b":
            for name, (target_name, shape) in RENAMED.items():
                add(a + name, b + target_name, shape)
            continue
        add(a + "ln_1.weight", b + "attention_norm.weight", "H")
        add(a + "ln_2.weight", b + "ffn_norm.weight", "H")
        add(a + "attn.c_attn.weight", b + "attention.w_qkv.weight", "HQ", lambda s: interleave(s, 3, mp))
        add(a + "attn.c_proj.weight", b + "attention.wo.weight", "HH", np.transpose)
        add(
            a + "mlp.c_fc.weight",
            b + "feed_forward.w_gate_hidden.weight",
            "HG",
            lambda s: interleave(s, 2, mp),
        )
        add(a + "mlp.c_proj.weight", b + "feed_forward.w2.weight", "FH", np.transpose)
        source[a + "attn.masked_bias"] = np.array(-1e4, np.float16)
    return source, target


def fuse_qkv(q, k, v, kv_heads):
    """Each key/value head's query rows, then its key rows, then its value rows."""
    size, rows = len(k) // kv_heads, len(q) // kv_heads
    fused = np.empty((len(q) + 2 * len(k), *q.shape[1:]), q.dtype)
    for g in range(kv_heads):
        start = g * (rows + 2 * size)
        fused[start : start + rows] = q[g * rows : (g + 1) * rows]
        fused[start + rows : start + rows + size] = k[g * size : (g + 1) * size]
        fused[start + rows + size : start + rows + 2 * size] = v[g * size : (g + 1) * size]
    return fused


def llama(fused, biases, heads=6, kv_heads=2, size=4, feed_forward=20):
    """One untied layer of Llama, or with `biases` of Qwen2: its config, the source and the target."""
    random, hidden = np.random.default_rng(3), heads * size
    source, target = {}, {}

    def add(name, target_name, *shape):
        source[name] = random.standard_normal(shape).astype(np.float32)
        if target_name:
            target[target_name] = source[name]
        return source[name]

    layer = "model.layers.0."
    add("model.embed_tokens.weight", "model.tok_embeddings.embedding_weight", 30, hidden)
    add("model.norm.weight", "model.norm_out.weight", hidden)
    add("lm_head.weight", "lm_head.weight", 30, hidden)
    add(layer + "input_layernorm.weight", layer + "attention_norm.weight", hidden)
    add(layer + "post_attention_layernorm.weight", layer + "ffn_norm.weight", hidden)
    add(layer + "self_attn.o_proj.weight", layer + "attention.wo.weight", hidden, hidden)
    add(layer + "mlp.down_proj.weight", layer + "feed_forward.w2.weight", hidden, feed_forward)
    for kind, columns in {"weight": [hidden], **({"bias": []} if biases else {})}.items():
        parts = [
            add(
                f"{layer}self_attn.{x}_proj.{kind}",
                not fused and f"{layer}attention.w{x}.{kind}",
                n * size,
                *columns,
            )
            for x, n in zip("qkv", (heads, kv_heads, kv_heads))
        ]
        if fused:
            target[f"{layer}attention.w_qkv.{kind}"] = fuse_qkv(*parts, kv_heads)
    gate, up = (
        add(
            f"{layer}mlp.{x}_proj.weight",
            not fused and f"{layer}feed_forward.{w}.weight",
            feed_forward,
            hidden,
        )
        for x, w in (("gate", "w1"), ("up", "w3"))
    )
    if fused:
        both = target[layer + "feed_forward.w_gate_hidden.weight"] = np.empty(
            (2 * feed_forward, hidden), "f4"
        )
        both[0::2], both[1::2] = gate, up
    return (
        {"num_attention_heads": heads, "num_key_value_heads": kv_heads, "num_hidden_layers": 1},
        source,
        target,
    )
