# The full stack, Open3D included. From the repository's root:
#   conda env create -f environment.yml && conda activate facetorch
# conda picks a CUDA build of PyTorch where it finds a driver. On a login node without one, set CONDA_OVERRIDE_CUDA=13.0.
name: facetorch
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14 # Hydra 1.3 does not run on 3.14
  - pytorch>=2.11
  - open3d>=0.19 # brings the libGL, libEGL and libusb that a bare cluster node lacks
  - numpy>=2
  - numba>=0.61
  - scipy>=1.13
  - pandas>=2.2
  - hydra-core>=1.3.2,<1.4
  - pydantic>=2.7
  - trimesh>=4.5
  - pillow>=11
  - pyyaml>=6
  - python-isal>=1.7
  - safetensors>=0.4
  - psutil>=5.9
  - matplotlib-base>=3.9
  - jinja2>=3.1
  - tabulate>=0.9
  - tqdm>=4.66
  - pip
  - pip:
      - kornia>=0.10 # conda-forge's is older
      - openexr>=3.3 # conda-forge's Python binding is older
      - -e .[joblib,slurm]
