-- Ends the calls on a replica that has frozen or vanished, so that their clients try another.
--
-- HAProxy's own `on-marked-down shutdown-sessions` would also end the calls that a draining replica
-- is finishing. A draining replica refuses the health check, while a frozen one lets it time out.

local frozen_seconds = tonumber(os.getenv("FROZEN_SECONDS"))

local function is_frozen(server)
  local stats = server:get_stats()
  return stats.status:find("^DOWN")
    and stats.check_status:find("TOUT$")
    and stats.lastchg >= frozen_seconds
end

core.register_task(function()
  while true do
    for name, server in pairs(core.backends.by_prefix.servers) do
      if is_frozen(server) then
        server:shut_sess()
        core.backends.in_turn.servers[name]:shut_sess()
      end
    end
    core.sleep(1)
  end
end)
