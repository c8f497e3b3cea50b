ramet_library(kube SUBFOLDERS http DEPS base http)
target_link_libraries(kube PRIVATE absl_time absl_time_zone httplib yaml-cpp)
ramet_unit_test(kube DEPS kube httplib sim_api_server sim_scheduler)
