# cluster.yaml for Kubernetes. With the KubeRay operator installed, 1.6 or later:
#   kubectl create configmap cotsweep-constraints --from-file=constraints.txt
#   kubectl apply -f examples/kuberay.yaml
#   export RAY_AUTH_TOKEN=$(kubectl get secret cotsweep -o jsonpath='{.data.auth_token}' | base64 -d)
#   kubectl port-forward service/cotsweep-head-svc 8265
# The pods need your cloud's way to reach the bucket, such as a workload identity.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: cotsweep
spec:
  rayVersion: 2.61.0
  authOptions: {mode: token}  # Ray does not start without a token; this makes the secret
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 180}
  headGroupSpec:
    rayStartParams: {num-cpus: "0"}  # the head trains nothing
    template:
      spec:
        restartPolicy: Never
        volumes: &volumes
          - {name: constraints, configMap: {name: cotsweep-constraints}}
        containers:
          - &ray
            name: ray
            image: rayproject/ray:2.61.0-py311-cpu  # torch brings its own CUDA libraries
            volumeMounts: [{name: constraints, mountPath: /constraints}]
            env: [{name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}]
            # KubeRay runs this before `ray start`. An image with it built in starts sooner.
            # Without the `exit`, Ray would start after a failed install too.
            command:
              - >-
                sudo apt-get update -q && sudo apt-get install -y -q g++ &&
                pip install -q -c /constraints/constraints.txt jinja2 matplotlib numpy optuna pandas
                pyarrow pyyaml 'ray[tune,default]' rich seaborn torch transformers || exit 1
            # Holds back KubeRay's liveness probe, which would end an install after ten minutes.
            startupProbe: {tcpSocket: {port: 52365}, periodSeconds: 10, failureThreshold: 180}
            resources: {limits: {cpu: 2, memory: 8Gi}}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: 60  # for trials to checkpoint
          tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
          volumes: *volumes
          containers:
            - <<: *ray
              resources: {limits: {cpu: 4, memory: 14Gi, nvidia.com/gpu: 1}}
