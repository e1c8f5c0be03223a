"""Statistics files, as src/run/statistics_file.h describes them, from covariances that a test makes up."""

import zlib

import numpy as np

from . import gguf_file

# A weight of a Llama, and the one whose input it has.
SHARED_INPUTS = {"attn_k": "attn_q", "attn_v": "attn_q", "ffn_up": "ffn_gate"}


def owner_of(weight):
    for name, owner in SHARED_INPUTS.items():
        weight = weight.replace(name, owner)
    return weight


def made_up_covariance(name, size):
    """That of inputs of uneven size, which a few dozen causes largely explain. The same for the same name."""
    random = np.random.default_rng(zlib.crc32(name.encode()))
    causes = random.standard_normal((size, 48), np.float32) / np.sqrt(np.arange(1, 49, dtype=np.float32))
    sizes = np.exp(0.5 * random.standard_normal(size, np.float32))
    return (causes @ causes.T + np.eye(size, dtype=np.float32)) * sizes * sizes[:, None]


def covariances_for(model):
    """{weight: [experts, K, K]} for a GGUF's matrices but its embedding. Those of one input share one."""
    made, covariances = {}, {}
    for name, tensor in gguf_file.read(model).tensors.items():
        if len(tensor.shape) > 1 and name != "token_embd.weight" and "gate_inp" not in name:
            owner, experts = owner_of(name), tensor.shape[0] if len(tensor.shape) > 2 else 1
            if owner not in made:
                made[owner] = np.stack(
                    [made_up_covariance(f"{owner}{i}", tensor.shape[-1]) for i in range(experts)]
                )
            covariances[name] = made[owner]
    return covariances


def _correlations(covariance):
    roots = np.sqrt(np.diag(covariance)).clip(1e-15)
    below = np.tri(len(roots), k=-1, dtype=bool)
    return np.rint(32767 * (covariance / roots / roots[:, None])[below].clip(-1, 1)).astype(np.int16)


def write(path, covariances, tokens=100_000, sensitivities=None, diagonal=()):
    """`tokens` may be {weight: a number for each expert}. The weights in `diagonal` get no correlations."""
    tensors, owners, first_with = {}, {}, {}
    for name, stack in covariances.items():
        counts = tokens.get(name, 100_000) if isinstance(tokens, dict) else tokens
        counts = np.broadcast_to(np.float32(counts), len(stack)).reshape(-1, 1)
        tensors[f"{name}.in_sum2"] = (np.diagonal(stack, axis1=1, axis2=2) * counts).astype(np.float32)
        tensors[f"{name}.counts"] = counts.copy()
        if sensitivities:
            tensors[f"{name}.kl"] = np.float32([sensitivities.get(name, 0)])
        if name not in diagonal:
            owners[name] = first_with.setdefault(id(stack), name)
        if owners.get(name) == name:
            tensors[f"{name}.corr"] = np.stack([_correlations(covariance) for covariance in stack])
    metadata = {
        "general.type": "imatrix",
        "imatrix.datasets": ["made up"],
        "imatrix.chunk_count": 1,
        "imatrix.chunk_size": 512,
        "tensorpress.statistics.version": 1,
    }
    if owners:
        metadata["tensorpress.statistics.weights"] = list(owners)
        metadata["tensorpress.statistics.covariances"] = list(owners.values())
    return gguf_file.write(path, metadata, tensors)
