-- An Argo CD health check for NUMAResourcesOperator and NUMAResourcesScheduler. It needs none of Lua's libraries.

local annotations = obj.metadata.annotations or {}
if annotations["config.numa-operator.openshift.io/pause-reconciliation"] == "enabled" then
  return { status = "Suspended", message = "Reconciliation is paused by an annotation" }
end

-- The conditions that are true, unless they describe an earlier generation.
local status = obj.status or {}
local conditions = {}
for _, condition in ipairs(status.conditions or {}) do
  local generation = condition.observedGeneration or obj.metadata.generation
  if condition.status == "True" and generation == obj.metadata.generation then
    conditions[condition.type] = condition
  end
end

if conditions.Degraded then
  -- A failure that is being retried may still clear by itself.
  return { status = conditions.Reconciling and "Progressing" or "Degraded", message = conditions.Degraded.message }
elseif conditions.Available then
  return { status = "Healthy", message = conditions.Available.message }
elseif not conditions.Progressing then
  return { status = "Progressing", message = "Waiting for the operator to see this generation" }
end

-- The rollout is suspended if every unfinished part waits for a person or for a time.
local waits = {
  WaitingForApproval = true,
  WaitingForWindow = true,
  WaitingForTurn = true,
  Suspended = true,
  MachineConfigPoolPaused = true,
}
for _, turn in ipairs(status.turns or {}) do
  if turn.state == "Held" then
    waits.WaitingForTurn = false
  end
end

-- A removed group shows only in the condition's reason, and a paused pool only in its group's.
local reason = conditions.Progressing.reason
local reasons = reason == "Progressing" and {} or { reason }
for _, tree in ipairs(status.trees or {}) do
  if tree.state ~= "Completed" then
    reasons[#reasons + 1] = tree.reason or ""
  end
end
local suspended = #reasons > 0
for _, each in ipairs(reasons) do
  suspended = suspended and waits[each]
end
return { status = suspended and "Suspended" or "Progressing", message = conditions.Progressing.message }
