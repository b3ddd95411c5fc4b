# From a clone: conda env create -f environment.yml && conda activate ctgen
name: ctgen
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch
  - transformers
  - datasets
  - jupyterlab
  - matplotlib
  - nbval
  - ipywidgets
  - pytest
  - pip
  - pip:
      - -e .[dev]
