# SPDX-License-Identifier: GPL-2.0-or-later
version: "3.5"
services:
  agent:
    image: box
    command: httpd -f -p 8000 -h /www
    container_name: shop-agent
    labels: {egwd.policy: "web,sidecar"}
    ports: ["8080:8000"]
    stop_signal: SIGKILL
  db:
    image: box
    command: httpd -f -p 8000 -h /www
    container_name: shop-db
    stop_signal: SIGKILL
networks:
  default: {name: egwd, external: true}
