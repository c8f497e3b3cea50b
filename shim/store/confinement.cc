#include "shim/store/confinement.h"

namespace ramet::store {

Command Confined(const std::vector<std::string>& argv,
                 const std::vector<std::string>& directories) {
  Command command{.argv = {"bwrap", "--unshare-ipc", "--unshare-net", "--unshare-pid",
                           "--unshare-uts", "--die-with-parent", "--new-session"}};
  const auto add = [&](const std::vector<std::string>& words) {
    command.argv.insert(command.argv.end(), words.begin(), words.end());
  };
  add({"--clearenv", "--setenv", "PATH", "/usr/sbin:/usr/bin", "--cap-drop", "ALL"});
  // Not DAC_READ_SEARCH, which opens files by handle, wherever they are.
  for (const char* name : {"CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "MKNOD", "SETFCAP"}) {
    add({"--cap-add", Cat("CAP_", name)});
  }
  add({"--ro-bind", "/usr", "/usr"});
  for (const char* link : {"lib", "lib64"}) add({"--symlink", Cat("usr/", link), Cat("/", link)});
  for (const std::string& directory : directories) add({"--bind", directory, directory});
  add({"--remount-ro", "/", "--"});
  add(argv);
  return command;
}

}  // namespace ramet::store
