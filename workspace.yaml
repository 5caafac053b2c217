load_from:
  - python_module:
      module_name: bookdim_pipeline.definitions
      location_name: bookdim
