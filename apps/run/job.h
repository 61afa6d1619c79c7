#pragma once

#include <exception>
#include <string>

#include "options.h"
#include "progress.h"

namespace run {

/// Runs the model on the photos and videos, and gives the exit status. Throws if the run cannot start or go on.
int run_job(const Options& options, Progress& progress);

/// An error as the user is told it.
std::string reason_of(const std::exception& error);

}  // namespace run
