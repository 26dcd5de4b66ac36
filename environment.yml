# In a clone: conda env create -f environment.yml && conda activate leafcube
# It gives all that `pip install ".[all]"` does, and `.ci/run installs` checks that.
name: leafcube
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - aiohttp
  - charset-normalizer
  - click
  - filelock>=3.30
  - fsspec
  - google-crc32c
  - llvmlite
  - lz4
  - numba
  - numcodecs
  - numpy
  - pandas
  - pyproj
  - python-xxhash
  - pyyaml
  - s3fs
  - scipy
  - shapely
  - tqdm
  - xarray
  - yarl
  - zarr>=3.1.6
  - zstandard
  # The extras.
  - dask-core
  - distributed
  - earthaccess
  - geopandas-base>=1.2
  - h5netcdf
  - h5py>=3.16
  - ipyleaflet
  - ipywidgets
  - laspy
  - lazrs-python
  - matplotlib-base
  - pyarrow
  - pyogrio
  - python-isal
  - rioxarray
  - pip
  - pip:
      # This adds only leafcube itself and two codecs, pcodec and zfpy.
      - .[all]
