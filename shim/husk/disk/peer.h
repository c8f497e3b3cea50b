// Fetching saved snapshots from another node's husk.
#pragma once

#include "proto/journal.pb.h"
#include "shim/husk/base/options.h"
#include "shim/store/saved/layer_store.h"

namespace ramet::husk {

// Fills `folder`, and moves only the blobs that this node lacks. Each is checked against its
// digest.
Result<> FetchBlobs(const Options& options, const Ref& ref, const Peer& peer,
                    const store::Folder& folder, const store::LayerStore& layers,
                    const store::Progress& progress);

Result<VmRecord> FetchVmRecord(const Options& options, const Ref& ref, const Peer& peer);

}  // namespace ramet::husk
