# `ray up cluster.yaml`: a small head on AWS, and spot GPU workers that come and go with the work.
# docs/cluster.md has the steps. Set the region, and see there how to narrow SSH.
cluster_name: cotsweep
max_workers: 8  # the cap on what you can be charged for at once
idle_timeout_minutes: 3

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false  # `ray down` terminates, and leaves no disks to pay for
  # Ray makes this group, open within itself and to SSH from anywhere. Rules listed here could only
  # add to that: to narrow SSH, give both node types a group of your own in SecurityGroupIds.
  security_group:
    GroupName: cotsweep

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py311-cpu  # torch brings its own CUDA libraries
  container_name: cotsweep
  worker_run_options: [--gpus=all]

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it schedules and draws, and trains nothing
    node_config:
      InstanceType: m6i.large
      # Ray's default image has an NVIDIA driver that is too old for this torch.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      IamInstanceProfile: {Name: cotsweep-head}
      # SecurityGroupIds: [YOUR_GROUP]
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 140, VolumeType: gp3}}
  gpu_worker:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 4, GPU: 1, "accelerator_type:A10G": 1}
    node_config:
      InstanceType: g5.xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      IamInstanceProfile: {Name: cotsweep-worker}  # it can reach the bucket, and nothing else
      # SecurityGroupIds: [YOUR_GROUP]
      BlockDeviceMappings: *disk

# cotsweep itself travels with each job, so only its dependencies are installed.
file_mounts:
  ~/constraints.txt: constraints.txt
setup_commands:
  - sudo apt-get update -q && sudo apt-get install -y -q g++
  - >-
    pip install -q -c ~/constraints.txt jinja2 matplotlib numpy optuna pandas pyarrow pyyaml
    'ray[tune,default]' rich seaborn torch transformers
head_setup_commands:
  - pip install -q boto3

head_start_ray_commands:
  - ray stop  # inside this machine's own container
  - >-
    ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
