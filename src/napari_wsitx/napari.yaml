name: napari-wsitx
display_name: WSI Transformers
categories: ["Annotation", "Image Processing", "IO", "Segmentation", "Visualization"]
contributions:
  commands:
    - id: napari-wsitx.get_reader
      title: Open a slide or its annotations
      python_name: napari_wsitx.viewer.plugin:get_reader
    - id: napari-wsitx.write_geojson
      title: Export a slide's labels as GeoJSON
      python_name: napari_wsitx.viewer.plugin:write_geojson
    - id: napari-wsitx.write_ome_zarr
      title: Export a slide's labels as OME-Zarr
      python_name: napari_wsitx.viewer.plugin:write_ome_zarr
    - id: napari-wsitx.sample
      title: Open the sample slide
      python_name: napari_wsitx.viewer.plugin:sample
    - id: napari-wsitx.workbench
      title: Open the Workbench
      python_name: napari_wsitx.viewer.dock.workbench:Workbench
  readers:
    - command: napari-wsitx.get_reader
      accepts_directories: true
      filename_patterns:
        ["*.svs", "*.ndpi", "*.mrxs", "*.scn", "*.bif", "*.dcm", "*.tif", "*.tiff", "*.btf", "*.tf8", "*.qptiff",
         "*.svslide", "*.vms", "*.vmu", "*.czi", "*.avs", "*.zarr", "*.jpg", "*.jpeg", "*.png", "*.jp2", "*.j2k", "*.jpx",
         "*.heic", "*.heif", "*.bmp", "*.webp", "*.geojson", "*.json", "*.geojson.gz", "*.json.gz", "*.zip", "*.xml", "*.ndpa"]
  writers:
    - command: napari-wsitx.write_geojson
      display_name: Slide labels as QuPath GeoJSON
      layer_types: ["labels+", "image*", "shapes*"]
      filename_extensions: [".geojson"]
    - command: napari-wsitx.write_ome_zarr
      display_name: Slide labels as OME-Zarr
      layer_types: ["labels+", "image*", "shapes*"]
      filename_extensions: [".zarr"]
  sample_data:
    - command: napari-wsitx.sample
      key: skin
      display_name: Skin section with annotations
  widgets:
    - command: napari-wsitx.workbench
      display_name: Workbench
