#include "kernel/x86/avx512.h"

#include "kernel/generic/channels.h"

const tp_channel_kernels tp_channels_avx512 = CHANNEL_KERNELS;
