groups:
  - name: hepacs
    rules:
      - alert: HepacsDown
        expr: up{job="hepacs"} == 0 or absent(up{job="hepacs"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "hepacs does not answer. Read the log of `hepacs serve`."

      - alert: HepacsDatabaseDown
        expr: hepacs_database_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "hepacs cannot use its database, and refuses images. Run `hepacs doctor`."

      - alert: HepacsNoWorker
        expr: hepacs_workers == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No worker serves the {{ $labels.queue }} queue. Start one, or read its log."

      - alert: HepacsNotReady
        expr: hepacs_ready == 0 unless on (instance) hepacs_workers == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Images are refused, or idle workers are not being called. /readyz says why."

      - alert: HepacsQueueIsLong
        expr: hepacs_queue_age_seconds > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A job has waited half an hour in the {{ $labels.queue }} queue. Unless a fetch is under way, add workers."

      - alert: HepacsJobsFailed
        expr: delta(hepacs_jobs{status=~"failed|parked"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "More jobs are {{ $labels.status }} than an hour ago. `hepacs jobs list` gives the reasons."

      - alert: HepacsResultsWait
        expr: hepacs_unsent_files{status="pending"} > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Results have waited half an hour for {{ $labels.destination }}. Run `hepacs doctor`."

      - alert: HepacsResultsRefused
        expr: hepacs_unsent_files{status="refused"} > 0 unless hepacs_unsent_files <= hepacs_unsent_files offset 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.destination }} has refused files in the last hour. The console's Health page leads to the job."

      - alert: HepacsDiskIsLow
        expr: hepacs_disk_free_bytes / hepacs_disk_bytes < 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Under a tenth of the disk is free. Add room, or shorten the retention."

      - alert: HepacsCertificateExpires
        expr: hepacs_certificate_expiry_seconds < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate in {{ $labels.setting }} has under 30 days left. Renew it, and restart hepacs."

      - alert: HepacsGpuIsLost
        expr: hepacs_segmenters{device="cuda"} == 0 and max_over_time(hepacs_segmenters[1d]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No worker segments on a GPU any more. Run `hepacs doctor` on its host."

      - alert: HepacsGpuIsUnusable
        expr: hepacs_gpu_fallbacks > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A worker has a GPU that it cannot use, and segments on the CPU. Run `hepacs check-gpu` on its host."
