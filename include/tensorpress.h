/* The whole public API of tensorpress, for C and C++. Start with tensorpress/core.h. */
#ifndef TENSORPRESS_H
#define TENSORPRESS_H

#include "tensorpress/calibrate.h"
#include "tensorpress/compare.h"
#include "tensorpress/convert.h"
#include "tensorpress/core.h"
#include "tensorpress/edge.h"
#include "tensorpress/edit.h"
#include "tensorpress/evaluate.h"
#include "tensorpress/model.h"
#include "tensorpress/optimize.h"
#include "tensorpress/outputs.h"
#include "tensorpress/package.h"
#include "tensorpress/quantize.h"
#include "tensorpress/quantize_dir.h"
#include "tensorpress/release.h"
#include "tensorpress/result.h"
#include "tensorpress/run.h"
#include "tensorpress/statistics.h"
#include "tensorpress/type.h"
#include "tensorpress/verify.h"

#endif
