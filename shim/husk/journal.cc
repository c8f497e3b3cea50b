#include "shim/husk/journal.h"

#include <unistd.h>

#include <filesystem>

#include "lib/base/file.h"

namespace ramet::husk {

std::string KeyOf(const Ref& ref) { return Cat(ref.ns(), "_", ref.id()); }

Ref Beside(Ref ref, const std::string& id) {
  ref.set_id(id);
  return ref;
}

Result<> Journal::Write(const Ref& ref, const google::protobuf::MessageLite& record) const {
  return ReplaceFile(Cat(directory_, "/", KeyOf(ref)), record.SerializeAsString());
}

void Journal::Remove(const Ref& ref) const { unlink(Cat(directory_, "/", KeyOf(ref)).c_str()); }

Result<std::vector<std::string>> Journal::ReadAll() const {
  TRY(MakeDirectories(directory_));
  std::vector<std::string> records;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(directory_, error)) {
    if (entry.path().has_extension()) {
      unlink(entry.path().c_str());
    } else {
      records.push_back(TRY(ReadFile(entry.path())));
    }
  }
  if (error) return Fail("list ", directory_, ": ", error.message());
  return records;
}

}  // namespace ramet::husk
