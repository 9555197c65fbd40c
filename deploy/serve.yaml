# serve deploy deploy/serve.yaml
# docs/deployment.md lists the args.
proxy_location: EveryNode
http_options:
  host: 127.0.0.1
  port: 8000
applications:
  - name: sayso
    route_prefix: /
    import_path: sayso.cluster.application:build
    args:
      model: HuggingFaceTB/SmolLM2-135M-Instruct
      replicas: 1
      max_replicas: 2
      threads: 1
      host: 127.0.0.1 # the same as above
