-- A wrk script that counts each distinct response, and prints the counts at the end.
response_counts = {}
local threads = {}

function setup(thread)
  table.insert(threads, thread)
end

function response(status, headers, body)
  local key = status .. " " .. body
  response_counts[key] = (response_counts[key] or 0) + 1
end

function done(summary)
  for _, thread in ipairs(threads) do
    for key, count in pairs(thread:get("response_counts")) do
      print("response " .. count .. " " .. key)
    end
  end
end
