-- Peeks at each op of a call in which a Take exceeds its limit, and returns the plan for executeOps.
-- This is the Lua counterpart of the Go package store/internal/commit.
local function planRefusedCall(startOffset, length)
  local plan, endOffset = {}, startOffset
  repeat
    local flags = readBytes(args, endOffset + OP_FLAGS_OFFSET)
    plan[endOffset], endOffset = PEEK, endOffset + OP_SIZE
  until flags % FLAG_CACHEABLE ~= FLAG_HAS_NEXT
  executeOps(startOffset, length, plan)

  local function hasAny(traits, mask)
    return bit.band(traits, mask) ~= 0
  end
  local traitsByOffset, violations, violationsWithShadow = {}, {}, {}
  local refused, banned, hardLimit, hardLimitWithShadow = false, false, false, false
  for offset = startOffset, endOffset - OP_SIZE, OP_SIZE do
    local keyIndex, paramsOffset = decode('<BxH', args, offset)
    local nameSize, traits, kind, opType = readBytes(args, paramsOffset - PARAMS_PREFIX_SIZE, paramsOffset + PARAMS_TYPE_OFFSET)
    local verdict, retryDelay = -1 - reply[length + FULL_VERDICT], reply[length + FULL_RETRY_DELAY]
    length, traitsByOffset[offset] = length + FULL_LENGTH, opType == TAKE and traits or nil

    if opType == TAKE and verdict ~= FITS then
      hardLimitWithShadow = hardLimitWithShadow or not hasAny(traits, IS_CHALLENGEABLE + IS_BAN)
      if not hasAny(traits, IS_SHADOW) then
        refused, banned, hardLimit = true, banned or hasAny(traits, IS_BAN), hardLimit or not hasAny(traits, IS_CHALLENGEABLE)
      end
      if verdict == EXCEEDED and hasAny(traits, STRIKES_ALWAYS + STRIKES_IF_IGNORED) then
        local violation = {
          keyName = kind == REMOTE_RESULT
            and string.sub(args, paramsOffset + COMMON_PARAMS_SIZE, paramsOffset + (COMMON_PARAMS_SIZE + KEY_NAME_SIZE - 1))
            or string.sub(KEYS[keyIndex], -KEY_NAME_SIZE),
          meterName = string.sub(args, paramsOffset - PARAMS_PREFIX_SIZE - nameSize, paramsOffset - (PARAMS_PREFIX_SIZE + 1)),
          retryDelay = retryDelay,
          alwaysStrikes = hasAny(traits, STRIKES_ALWAYS),
        }
        violationsWithShadow[#violationsWithShadow + 1] = violation
        violations[#violations + 1] = not hasAny(traits, IS_SHADOW) and violation or nil
      end
    end
  end

  plan = {}
  for offset, traits in pairs(traitsByOffset) do
    local isShadow = hasAny(traits, IS_SHADOW)
    if not hasAny(traits, IS_BAN) then
      if isShadow or refused and (banned or not hardLimit or not hasAny(traits, CHARGES_ON_REFUSAL)) then
        plan[offset] = CHECK_ONLY
      end
    elseif not banned and (hardLimit or isShadow and hardLimitWithShadow) then
      plan[-offset] = isShadow and violationsWithShadow or violations
    end
  end
  return plan
end
