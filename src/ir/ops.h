// Every primitive. ir/declaration.h says how to read a declaration.
#pragma once

#include "ir/ops/control.h"
#include "ir/ops/detection.h"
#include "ir/ops/effects.h"
#include "ir/ops/images.h"
#include "ir/ops/int8.h"
#include "ir/ops/layers.h"
#include "ir/ops/movement.h"
#include "ir/ops/norms.h"
#include "ir/ops/pointwise.h"
#include "ir/ops/reductions.h"
#include "ir/ops/sources.h"
