-- Returns the verdict of a Take that exceeded its limit in another script of a multi-slot call.
function applyRemoteResult(_, _, verdict, retryDelay)
  return verdict, 0, 0, retryDelay, 0, 0
end
