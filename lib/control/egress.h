// What the operator and a husk must work out alike from rules and decisions.
#pragma once

#include "proto/network.pb.h"

namespace ramet::husk {

inline google::protobuf::RepeatedPtrField<Egress::Header> HeadersOf(const Egress& egress) {
  google::protobuf::RepeatedPtrField<Egress::Header> headers;
  for (const Egress::Rule& rule : egress.rules()) headers.MergeFrom(rule.headers());
  return headers;
}

// As the log, the metrics and the gateway show it.
inline const char* VerdictName(Decision::Verdict verdict) {
  if (verdict == Decision::ALLOWED) return "allowed";
  return verdict == Decision::REFUSED ? "refused" : "failed";
}

}  // namespace ramet::husk
