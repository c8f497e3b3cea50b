# kubectl patch configmap argocd-cm -n argocd --patch-file health.yaml
data:
  resource.customizations.health.ramet.dev_Sandbox: &health |
    local waiting = {status = "Progressing", message = "Waiting for ramet-operator"}
    if obj.metadata.deletionTimestamp ~= nil then
      return {status = "Progressing", message = "Being deleted"}
    end
    if obj.status == nil or obj.status.observedGeneration ~= obj.metadata.generation then
      return waiting
    end
    local holds, ready = {}, nil
    for _, condition in ipairs(obj.status.conditions or {}) do
      holds[condition.type] = condition.status == "True"
      if condition.type == "Ready" then
        ready = condition
      end
    end
    if ready == nil then
      return waiting
    end
    local status = "Progressing"
    if holds.Stalled then
      status = "Degraded"
    elseif holds.Ready and not holds.Reconciling then
      status = "Healthy"
    end
    return {status = status, message = ready.reason .. ": " .. ready.message}
  resource.customizations.health.ramet.dev_Branch: *health
  resource.customizations.health.ramet.dev_SandboxPool: *health
  resource.customizations.health.ramet.dev_TemplateBuild: *health
