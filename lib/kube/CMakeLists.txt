ramet_library(kube DEPS base http)
target_link_libraries(kube PRIVATE httplib yaml-cpp)
