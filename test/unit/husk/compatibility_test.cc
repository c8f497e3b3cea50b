#include "shim/husk/disk/compatibility.h"

#include "proto/journal.pb.h"
#include "shim/store/saved/blob.h"
#include "test/unit/results.h"

namespace ramet::husk {
namespace {

using testing::HasSubstr;

TEST(Gate, RefusesANewerVmm) {
  stored::Config config;
  config.set_vmm_state_version(snapshot::Machine::VERSION);
  Must(CheckVmmVersion(config));
  config.set_vmm_state_version(snapshot::Machine::VERSION + 1);
  EXPECT_EQ(CheckVmmVersion(config).error().code, store::kIncompatible);
}

TEST(Gate, HoldsASnapshotToItsShapeAndToItsSecrets) {
  SnapshotMetadata heritage;
  heritage.set_image_digest("sha256:" + std::string(64, '0'));
  Shape& shape = *heritage.mutable_shape();
  shape.set_cpus(2);
  shape.set_memory_bytes(128 << 20);
  shape.set_disk_bytes(64 << 20);
  stored::Config config;
  config.set_heritage(heritage.SerializeAsString());
  config.set_key_id("00");
  config.mutable_maps()->set_memory_bytes(shape.memory_bytes());
  EXPECT_THAT(ErrorOf(ReadMetadata(config)), HasSubstr("sizes"));
  config.mutable_maps()->add_disks()->set_bytes(shape.disk_bytes());
  EXPECT_TRUE(Must(ReadMetadata(config)).holds_secrets());
  shape.mutable_processor()->mutable_features()->Resize(1000, 0);
  config.set_heritage(heritage.SerializeAsString());
  EXPECT_THAT(ErrorOf(ReadMetadata(config)), HasSubstr("description of the CPU"));

  snapshot::Machine machine;
  machine.add_vcpus();
  EXPECT_THAT(ErrorOf(CheckMachine(machine, shape)), HasSubstr("1 vCPUs, not 2"));
  machine.add_vcpus()->set_msr_entries(std::string(1 << 20, 'x'));
  EXPECT_THAT(ErrorOf(CheckMachine(machine, shape)), HasSubstr("devices"));
  for (int i = 0; i < 3; ++i) machine.add_irqchips();
  for (int i = 0; i < 5; ++i) machine.add_devices();
  EXPECT_THAT(ErrorOf(CheckMachine(machine, shape)), HasSubstr("larger"));
  machine.mutable_vcpus(1)->clear_msr_entries();
  Must(CheckMachine(machine, shape));
}

TEST(Shelf, RecordsKeepTheirFieldNumbers) {
  using namespace std::string_literals;
  SavedRecord record;
  ASSERT_TRUE(record.ParseFromString(
      "\x0a\x11\x0a\x06\x0a\x01n\x12\x01i\x10\x02\x22\x05\x0a\x01s\x10\x07"s));
  EXPECT_EQ(record.branch().ref().id(), "i");
  EXPECT_EQ(record.branch().state(), Branch::READY);
  EXPECT_EQ(record.branch().manifest().size(), 7);
  ASSERT_TRUE(record.ParseFromString("\x12\x09\x0a\x02\x10\x03\x3a\x03\x0a\x01s"s));
  EXPECT_EQ(record.vm().vm().state(), Vm::SUSPENDED);
  EXPECT_EQ(record.vm().manifest().digest(), "s");
}

}  // namespace
}  // namespace ramet::husk
