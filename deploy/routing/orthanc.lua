-- Sends the CT and MR series of liver studies to hepacs, with readers' segmentations and rejection notes.
-- In Orthanc's configuration:
--   "DicomModalities": {"hepacs": {"AET": "HEPACS", "Host": "hepacs.hospital.example", "Port": 11112}},
--   "LuaScripts": ["/etc/orthanc/orthanc.lua"],
--   "LuaHeartBeatPeriod": 60

local WORDS = {'liver', 'hepat', 'hcc', 'abdom'}  -- one of them in a description; change them to suit
local MODALITIES = {CT = true, MR = true, SEG = true, KO = true}
local SENT = '11112'  -- a key of a series' metadata, which holds how many of its objects hepacs has taken
local MOST_FAILURES, FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 100, 2, 3600

local sending = {}  -- by job: its study, and the number of objects in each of its series
local failures, retry_at = {}, {}  -- by study

local function get(uri)
  local answer = RestApiGet(uri)
  return answer and ParseJson(answer)
end

local function names_the_liver(text)
  for _, word in ipairs(WORDS) do
    if string.find(string.lower(text or ''), word, 1, true) then return true end
  end
  return false
end

-- The results make the study stable once more, so only what is new and not from hepacs is sent.
local function send(study, permissive)
  local found = get('/studies/' .. study)
  if not found then return end
  local is_liver, counts, ids = names_the_liver(found.MainDicomTags.StudyDescription), {}, {}
  for _, series in ipairs(get('/studies/' .. study .. '/series')) do
    local own, metadata = series.MainDicomTags, get('/series/' .. series.ID .. '/metadata?expand')
    is_liver = is_liver or names_the_liver(own.BodyPartExamined) or names_the_liver(own.ProtocolName)
    local count = tostring(#series.Instances)
    if MODALITIES[own.Modality] and metadata.RemoteAET ~= 'HEPACS' and metadata[SENT] ~= count then
      counts[series.ID] = count
      table.insert(ids, series.ID)
    end
  end
  if not is_liver or #ids == 0 then return end
  -- One job is one association, whose orderly end tells hepacs that the series are complete.
  local request = DumpJson({Resources = ids, Synchronous = false, Permissive = permissive}, true)
  local answer = RestApiPost('/modalities/hepacs/store', request)
  if answer then sending[ParseJson(answer).ID] = {study = study, counts = counts, permissive = permissive} end
end

local function retry_later(study)
  local count = (failures[study] or 0) + 1
  if count > MOST_FAILURES then
    print('Gave up sending study ' .. study .. ' to hepacs')
    failures[study] = nil
    return
  end
  failures[study] = count
  retry_at[study] = os.time() + math.min(FIRST_WAIT_SECONDS * 2 ^ (count - 1), LONGEST_WAIT_SECONDS)
end

function OnJobFailure(id)
  local job = sending[id]
  sending[id] = nil
  if not job then return end
  -- If hepacs is there, it has refused one object, which must not hold back the others.
  if not job.permissive and RestApiPost('/modalities/hepacs/echo', '{}') then
    send(job.study, true)
  else
    retry_later(job.study)
  end
end

function OnJobSuccess(id)
  local job = sending[id]
  sending[id] = nil
  if not job then return end
  local state = job.permissive and get('/jobs/' .. id)
  if job.permissive and not (state and state.Content.FailedInstancesCount == 0) then
    return retry_later(job.study)
  end
  failures[job.study] = nil
  for series, count in pairs(job.counts) do RestApiPut('/series/' .. series .. '/metadata/' .. SENT, count) end
end

function OnHeartBeat()
  for study, due in pairs(retry_at) do
    if due <= os.time() then
      retry_at[study] = nil
      send(study, false)
    end
  end
end

function OnStableStudy(study, _, _)
  retry_at[study] = nil
  send(study, false)
  OnHeartBeat()  -- Orthanc before 1.11.1 has no heartbeat
end
