-- Sends the CT and MR series of liver studies to hepacs, and readers' segmentations of them.
-- In Orthanc's configuration:
--   "DicomModalities": {"hepacs": {"AET": "HEPACS", "Host": "hepacs.hospital.example", "Port": 11112}},
--   "LuaScripts": ["/etc/orthanc/orthanc.lua"]

local WORDS = {'liver', 'hepat', 'hcc', 'abdom'}  -- one of them in a description; change them to suit
local MODALITIES = {CT = true, MR = true, SEG = true}
local SENT = '11112'  -- a key of a series' metadata, which holds how many of its objects were sent

local function names_the_liver(text)
  for _, word in ipairs(WORDS) do
    if string.find(string.lower(text or ''), word, 1, true) then return true end
  end
  return false
end

-- The results make the study stable once more, so only what is new and not from hepacs is sent.
function OnStableStudy(study, tags, _)
  local is_liver, new, ids = names_the_liver(tags.StudyDescription), {}, {}
  for _, series in ipairs(ParseJson(RestApiGet('/studies/' .. study .. '/series'))) do
    local own = series.MainDicomTags
    is_liver = is_liver or names_the_liver(own.BodyPartExamined) or names_the_liver(own.ProtocolName)
    local metadata = ParseJson(RestApiGet('/series/' .. series.ID .. '/metadata?expand'))
    local count = tostring(#series.Instances)
    if MODALITIES[own.Modality] and metadata.RemoteAET ~= 'HEPACS' and metadata[SENT] ~= count then
      new[series.ID] = count
      table.insert(ids, series.ID)
    end
  end
  if not is_liver or #ids == 0 then return end
  -- One job is one association, whose orderly end tells hepacs that the series are complete.
  if RestApiPost('/modalities/hepacs/store', DumpJson({Resources = ids, Synchronous = false}, true)) then
    for id, count in pairs(new) do RestApiPut('/series/' .. id .. '/metadata/' .. SENT, count) end
  end
end
