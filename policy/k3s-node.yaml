# What a k3s agent node itself reaches: the registries that its images come from. This is a node's `policy`,
# not a sandbox's. A registry redirects downloads to hosts of its choosing, so add any that `dns` events
# show as refused. Do that with `on_trip: finding`, since by default a node's refusal cuts its link.
#
# The hosts are those in Docker's allowlist for Docker Desktop and GitHub's list for self-hosted runners.
version: 1

network_policies:
  docker-hub:
    endpoints:
      - {host: registry-1.docker.io, port: 443}
      - {host: auth.docker.io, port: 443}
      # Layers come from one of these, depending on the account's plan.
      - {host: production.cloudflare.docker.com, port: 443}
      - {host: production.cloudfront.docker.com, port: 443}
      - {host: docker-images-prod.6aa30f8b08e16409b46e0173d6de2f56.r2.cloudflarestorage.com, port: 443}
  github-registry:
    endpoints:
      - {host: ghcr.io, port: 443}
      - {host: pkg-containers.githubusercontent.com, port: 443}

network_middlewares:
  # Pulling an image sends little. Pushing one does not fit.
  image-pulls:
    middleware: egress-watchdog
    config:
      budget:
        bytes_per_minute: 2 MiB
        bytes_per_hour: 20 MiB
        bytes_per_day: 256 MiB
        scope: sandbox
        on_exceed: throttle
    endpoints:
      include: ["**"]
