// Lets libext2fs read and write a layered Disk.
#pragma once

#include <ext2fs/ext2fs.h>

#include "shim/store/disk.h"

namespace ramet::unpack {

// For the next file system that this thread opens, which the disk must outlive. A write of what
// the disk has already is dropped, so that the top layer gets only the blocks that change.
io_manager ManagerFor(store::Disk& disk);

// Takes what libext2fs returned.
Result<> Ext2(errcode_t code, std::string_view operation);

}  // namespace ramet::unpack
