#include "cpu/lowering/site.h"
#include "lowering/draw.h"

namespace boxwright::cpu {

StepFunction lower_draw(Site& site) { return drawing_into(site.output(), site.node.as<ops::Draw>(), site.exprs()); }

}  // namespace boxwright::cpu
