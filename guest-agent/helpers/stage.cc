// The helper that gets a merge's files ready, and clears up after it.

#include "guest-agent/merge/stage.h"

#include "guest-agent/base/responses.h"
#include "guest-agent/helpers/helper.h"

namespace ramet::guest {

Result<agent::Response> StageMerge(const std::string& id) {
  const std::unique_ptr<Stage> stage = TRY(Stage::Create("", id));
  TRY(SendStarted());
  for (agent::Piece piece; !piece.has_end();) TRY(stage->Take(piece = TRY(ReceivePiece())));
  TRY(SendStarted());
  TRY(ReceivePiece());
  return DoneResponse();
}

}  // namespace ramet::guest
