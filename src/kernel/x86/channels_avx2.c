#include "kernel/x86/avx2.h"

#include "kernel/generic/channels.h"

const tp_channel_kernels tp_channels_avx2 = CHANNEL_KERNELS;
