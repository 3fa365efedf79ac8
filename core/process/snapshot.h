// The report as it stands now.
#pragma once

#include "core/observe/recorder.h"
#include "core/registry/registry.h"
#include "core/report/report.h"

namespace gpumem {

// Makes no driver call. It has no call sites, as ranking those can be slow.
// `recorder` may be null.
Report take_snapshot(const Settings& settings, Registry& registry, Recorder* recorder,
                     Time started);

}  // namespace gpumem
