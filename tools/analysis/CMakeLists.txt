# The page's files become one, and the chart library is compressed. page/files.S embeds both.
set(here ${CMAKE_CURRENT_BINARY_DIR})
set(scripts page/data.js page/sites.js page/text.js page/charts.js page/tables.js page/main.js)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/page.html page/page.css ${scripts})
file(READ page/page.html page)
file(READ page/page.css style)
foreach(name ${scripts})
  file(READ ${name} part)
  string(APPEND script "${part}")
endforeach()
file(READ ${GPUMEM_PLOTLY_LICENSE} licence)
string(REPLACE "{{STYLE}}" "${style}" page "${page}")
string(REPLACE "{{SCRIPT}}" "${script}" page "${page}")
string(REPLACE "{{LICENCE}}" "${licence}" page "${page}")
file(WRITE ${here}/page.new "${page}")
configure_file(${here}/page.new page.html COPYONLY)
add_custom_command(OUTPUT charts.js.gz COMMAND gzip -9nc ${GPUMEM_PLOTLY} > charts.js.gz
                   DEPENDS ${GPUMEM_PLOTLY} VERBATIM)
set_source_files_properties(page/files.S PROPERTIES
  INCLUDE_DIRECTORIES ${here} OBJECT_DEPENDS "${here}/page.html;${here}/charts.js.gz")

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(analysis STATIC ${sources} page/files.S)
target_link_libraries(analysis PUBLIC core)
