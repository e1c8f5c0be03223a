#include "kernel/arm/neon.h"

#include "kernel/generic/channels.h"

const tp_channel_kernels tp_channels_neon = CHANNEL_KERNELS;
