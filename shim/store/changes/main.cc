// ramet-diff: compares and merges the files of guests' disks, as proto/changes.proto describes. The
// husk runs it in a jail.
#include <unistd.h>

#include <cstdio>

#include "lib/base/frame.h"
#include "shim/store/changes/job.h"

namespace ramet::changes {
namespace {

Result<> Run() {
  Job job;
  if (!job.ParseFromFileDescriptor(STDIN_FILENO)) return Fail("its input is not a job");
  return RunJob(job, [](const Event& event) {
    return WriteAll(STDOUT_FILENO, EncodeFrame(event.SerializeAsString()));
  });
}

}  // namespace
}  // namespace ramet::changes

int main() {
  const ramet::Result<> result = ramet::changes::Run();
  if (!result) (void)std::fputs(result.error().message.c_str(), stderr);
  // A checked build's search for leaks would need /proc, which the jail doesn't have.
  _exit(result ? EXIT_SUCCESS : EXIT_FAILURE);
}
